"""Finds the first point at which a program's values go wrong.

It works in a fork of that program, on the modules and passes that are still in memory.
"""
