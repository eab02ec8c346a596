"""The autotuner behind `search`: it prunes, proves, compiles, checks and times a problem's kernels.

Start at `tuner`. `build` has the steps that run on a CPU, and `measure` those on a GPU.
"""
