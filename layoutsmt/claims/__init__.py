"""Claims: each one's formula, witness and explanation.

A claim is proved by showing that its violation has no model. `subjects` has the things that claims
are about, `prover` says which claims each of them gets, and `docs/claims.md` what they mean.
"""
