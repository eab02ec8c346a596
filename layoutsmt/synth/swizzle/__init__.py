"""Finds a swizzle or a padding that removes a buffer's bank conflicts."""
