"""All that is known of a kernel without TVM. `analysing.analyse` is the way in."""
