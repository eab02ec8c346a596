"""Claims about buffers: well-formedness, overflow, disjointness, equality, TMA and wgmma."""
