"""CSV: Python works out how a file is laid out from its first rows, and C parses it."""
