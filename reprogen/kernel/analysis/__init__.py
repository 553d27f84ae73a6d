"""What a kernel does in one call: its stores, the ranges of its values, its limits and cost."""
