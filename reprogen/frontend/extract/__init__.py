"""From an IRModule to its pairs."""
