"""`reduce`: confirm a script's failure, shrink it, and say what is to blame."""
