"""Launches a kernel on the simulator, and turns the run into verdicts."""
