"""Claims about a permute_layout, whose schedule is `given` by the spec or `synthesized`."""
