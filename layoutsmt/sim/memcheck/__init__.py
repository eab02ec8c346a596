"""Checks that follow values through registers: undefined values, overruns and wrapped offsets.

They do the job of compute-sanitizer's memcheck and initcheck. The bounds of each whole memory are
checked by the memory itself.
"""
