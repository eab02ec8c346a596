"""The autotuner behind `search`: it prunes, proves, compiles, checks and times a problem's kernels.

Start at `tuner`. `candidates` prunes and orders the search space, `build` has the steps that run on
a CPU, and `measure` and `timing` those on a GPU. `store` keeps each outcome, `workload` reads the
problems, and `output` writes the folder. The loop over a workload is in `api.search`.
"""
