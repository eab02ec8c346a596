"""Copy and transpose kernels."""
