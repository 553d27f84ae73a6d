"""Finding a fault, and leaving a reproducer of it: `capture`, `verify`, `reduce` and `export`."""
