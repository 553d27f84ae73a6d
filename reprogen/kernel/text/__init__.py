"""A kernel as text: reading, normalising and editing it. Nothing here imports TVM."""
