"""Writes a kernel's shared accesses as a spec, for `trace --emit-spec` and `fix KERNEL.cu`.

Start at `spec`. `survey` lifts the kernel, and `patterns` restates each access over threads and
loops. `tiles` finds the buffers that those belong to, and `accesses` gives them coordinates.

For `run --emit-spec`, `parameters` takes a launch's bytes apart, and `arguments` spells those.
"""
