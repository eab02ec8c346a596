"""Finds swizzles, paddings and permute schedules. Nothing here is trusted: `prove` confirms it."""
