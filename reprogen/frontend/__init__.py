"""From any input to pairs of a Relax function and a kernel."""
