"""Rows of different lengths: the container, ways to make one, and packing."""
