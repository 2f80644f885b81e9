"""save, load, open and Writer, for any format."""
