"""Finds a swizzle or a padding that removes a buffer's bank conflicts.

`search` costs the `candidates` on each access's `patterns` with numpy, and `xor` asks z3 for an XOR
map.
"""
