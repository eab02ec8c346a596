"""Finds swizzles, paddings and permute schedules. None is trusted until `claims` proves it."""
