"""Spec files: TOML to the IR with located errors, the IR back to TOML, and the JSON Schema.

The entries are `read`, which also takes a dict of the same tables, `write` and `schema`.
"""
