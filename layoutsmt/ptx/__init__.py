"""The PTX front end: syntax, opcodes, inlining, the control-flow graph and dataflow.

It runs nothing. `inline.load_kernel` turns text into the kernel that the simulator and every
analysis take.
"""
