"""Valid sizes and inputs for a kernel, its tolerances and its cost, from its text alone."""
