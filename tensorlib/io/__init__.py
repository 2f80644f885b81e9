"""Saving and loading, whatever the format."""
