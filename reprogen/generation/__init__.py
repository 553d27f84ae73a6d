"""`generate`: models in, a folder of scripts out."""
