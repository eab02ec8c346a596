"""Calls the winner of a search on torch or CuPy arrays. It never imports the generator."""
