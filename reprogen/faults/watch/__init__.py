"""What runs inside the user's program, and notes what it compiles and calls."""

FOLDER_VARIABLE = "REPROGEN_CAPTURE"
"""Names the folder into which a watched process writes its notes."""
REFUSED_A_MODEL = "TVM's frontend failed on a model. --check finds the nodes"
"""A note for a program that went on and passed, since that isn't searched."""
