"""From what was seen and suspected to scripts, and findings that are seen to fail."""
