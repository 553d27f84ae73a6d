"""`export`: a script in another form."""
