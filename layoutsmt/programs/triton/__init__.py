"""Runs Python that uses Triton and PyTorch, with the simulator where its GPU would be.

`script` and `pytest_plugin` are the ways in. Both call `stand_in.install`, and only the modules
behind that import Triton or PyTorch.
"""
