"""The commands, one module each. `main` loads them on demand, and turns errors into exit codes.

Most turn flags into a call of `api` or `gpu_checks`, and print the result. `trace` itself joins
`tracing` to `lift`. `layout_flags` generates the flags that stand for a spec's keys.
"""
