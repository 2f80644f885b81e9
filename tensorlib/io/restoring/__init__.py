"""load(into=): matches two trees, and then reads each tensor into its place."""
