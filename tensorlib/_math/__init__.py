"""The Array API standard, beyond what the extension computes itself."""
