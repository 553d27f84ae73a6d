"""What changed between two commits: kernels, generated code, and times."""
