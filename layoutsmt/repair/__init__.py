"""The steps of `fix`.

`repair` tries layouts on a `draft`, which is a spec in the IR. `describe` words the outcome.
`rewrite` writes it into the user's tables, and checks that they read back as what was proved.
"""
