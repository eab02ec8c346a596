"""What GPUs do, as data.

`arch` has each architecture's features, `banks` the bank rule, and `devices` peaks and occupancy.
`instructions`, `fragments`, `descriptors` and `tmem` have the PTX ISA's rules for memory
instructions, tensor-core registers, TMA and wgmma, and tensor memory.
"""
