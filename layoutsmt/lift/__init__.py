"""Lifts a kernel's PTX: its addresses and guards, as polynomials of sizes, threads, loops and data.

Start at `walk`, which returns the records of `kernel`. `execute` gives each statement its meaning,
and `loops` proves the formulas that `induction` guesses.
"""
