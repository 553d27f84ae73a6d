"""Results, diffs and comparisons as text, Markdown, CSV, JUnit, HTML and JSON."""
