"""Functions that a job calls only if its kernel needs them.

A script carries those that it uses above its marker line, and so before the harness's
imports. At their top level they may therefore use nothing, and a module that the harness
doesn't import is imported inside a function.
"""
