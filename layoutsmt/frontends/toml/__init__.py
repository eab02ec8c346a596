"""Spec files: TOML to subjects with located errors, and subjects back to TOML."""
