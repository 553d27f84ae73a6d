"""Reproducers to text and back. Nothing here imports TVM or executes a script."""
