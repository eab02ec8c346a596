"""Runs a CUDA program against a stand-in for NVIDIA's libraries.

`sources` builds the program, or `binary` reads one that the user built. `stand_in` builds a library
that exports CUDA's functions and only passes each call down a `channel`. `serve` gives the call to
its handler in `api`, which works on the process's `context`.

To model another call, write a function in `api` and decorate it with `calls.exports`.
"""

from layoutsmt.programs.cuda.binary import build_flags
from layoutsmt.programs.cuda.serve import run_program

__all__ = ["build_flags", "run_program"]
