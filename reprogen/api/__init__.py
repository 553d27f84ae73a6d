"""The workflows behind the public functions and the command line."""
