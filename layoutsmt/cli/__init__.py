"""The commands. They turn flags into calls and results into output, and decide nothing."""
