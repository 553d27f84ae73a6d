"""Reading, normalising and analysing a kernel as text. Nothing here imports TVM."""
