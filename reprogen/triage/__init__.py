"""From a failing build to a small bug report: capture, reduce, blame, export."""
