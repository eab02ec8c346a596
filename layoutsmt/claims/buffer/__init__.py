"""Claims about a buffer."""
