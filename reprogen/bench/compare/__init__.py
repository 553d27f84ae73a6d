"""`compare`: which kernels got slower."""
