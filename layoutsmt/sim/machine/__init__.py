"""The simulated machine: warps, memories, barriers and asynchronous units."""
