"""Spec files: TOML to the IR with located errors, the IR back to TOML, and the JSON Schema."""
