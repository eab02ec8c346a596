"""The public functions, one module each, and the drivers that the commands share with them.

`sources` turns what `verify`, `fix` and `show` are given into specs, and picks the front end.
"""
