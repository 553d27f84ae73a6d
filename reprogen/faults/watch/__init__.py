"""What runs inside the user's program, and notes what it compiles and calls."""
