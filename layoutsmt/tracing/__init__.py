"""Launches a kernel on the simulator, and turns the run into verdicts.

`launch` compiles and runs it, once `target` has checked it against the architecture. `arguments`
makes the inputs that a kernel table describes, and `verdicts` judges the trace.
"""
