"""A kernel as a NumPy function, which shares nothing with TVM's lowering."""
