"""Claims about an access: addressing, races, bank conflicts, coalescing, coverage and fragments."""
