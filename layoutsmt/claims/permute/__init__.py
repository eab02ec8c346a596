"""Claims about a permute_layout."""
