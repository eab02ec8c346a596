"""Runs whole programs with no GPU, and checks each launch that they make.

A front end stands in for CUDA in the program's process, and turns its calls into those of a
`device.Device`. That gives each launch to the simulator, and keeps the `findings`.
"""
