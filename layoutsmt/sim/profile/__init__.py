"""The profiler: wavefronts, bank conflicts and sectors for each memory instruction."""
