"""What is done with a folder of scripts: `run`, `diff`, `compare` and `tune`."""
