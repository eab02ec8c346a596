"""Claims: each one's formula, counterexample and explanation.

A claim is proved by showing that it has no counterexample. `registry` lists the claims, `prover`
decides a subject's in order, and `inquiry` puts their queries to the solver. `ir.subjects` has the
things that they are about, and `docs/claims.md` says what they mean.
"""
