"""Parses and prints layouts and expressions, in each notation. No input is ever executed."""
