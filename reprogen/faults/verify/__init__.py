"""`verify`: what `capture --check` does, for a model that has no program."""
