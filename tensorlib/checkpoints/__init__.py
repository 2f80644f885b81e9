"""Saving in the background, and a folder of numbered checkpoints."""
