"""The one reader of a kernel, and the typed tree that answers every question about it."""
