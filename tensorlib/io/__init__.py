"""save, load, open and Writer, for any format. docs/architecture.md follows each through here."""
