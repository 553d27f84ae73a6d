"""A model in its own framework: run there, imported again, and cut into parts."""
