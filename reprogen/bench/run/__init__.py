"""`run`: many scripts at once, here or on remote devices."""
