"""Runs CUDA kernels on the CPU, and finds their hazards. docs/emulator.md describes it.

`runtime/` is a library that answers in place of CUDA's driver. `device/` is CUDA C++ for a
host compiler. The Python modules run in the user's Python too, so they need only NumPy.
"""
