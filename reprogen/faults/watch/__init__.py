"""What runs inside the user's program, and notes what it compiles and calls."""

FOLDER_VARIABLE = "REPROGEN_CAPTURE"
"""Names the folder into which a watched process writes its notes."""
