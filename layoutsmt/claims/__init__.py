"""Claims: each one's formula, counterexample and explanation.

A claim is proved by showing that its violation has no model. `registry` lists the claims,
`ir.subjects` has the things that they are about, and `docs/claims.md` says what they mean.
"""
