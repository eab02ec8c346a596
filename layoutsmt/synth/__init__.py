"""Finds swizzles, paddings and permute schedules. Nothing here is trusted: `claims` proves it."""
