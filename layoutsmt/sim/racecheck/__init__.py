"""The race detector: happens-before by vector clocks, shadow memory and barrier divergence."""
