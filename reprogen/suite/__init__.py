"""Running many scripts at once, here or on remote devices, and reporting on them."""
