"""`diff`: what changed in the kernels, or in the code generated for them."""
