"""The simulated GPU: the thread hierarchy, memories, barriers and asynchronous units."""
