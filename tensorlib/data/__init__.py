"""Training batches: which rows come when, and how they are fetched."""
