"""Claims about an access."""
