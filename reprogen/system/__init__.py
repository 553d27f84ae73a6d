"""Errors, files, signals and the like: nothing here knows of kernels."""
