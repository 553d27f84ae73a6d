"""What to check a kernel on: sizes, ranges of values, rounds, and their tolerances."""
