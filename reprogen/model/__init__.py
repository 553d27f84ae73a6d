"""What a script holds and what running it gives, as typed, frozen data.

Only the standard library is imported here, because this also runs in a user's own Python.
"""
