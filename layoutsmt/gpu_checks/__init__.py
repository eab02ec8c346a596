"""Measures the bank rules on a GPU, by timing, and sets the model beside the result."""
