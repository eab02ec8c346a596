"""Finds the best kernel for a problem: enumerates, screens, proves, compiles, checks and times."""
