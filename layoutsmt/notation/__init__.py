"""Reads the text that people write layouts and expressions in. Nothing is ever executed."""
