"""The IR: buffers, accesses and kernels as immutable values, which every front end builds."""
