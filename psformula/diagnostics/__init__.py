"""Balance, overlap and sensitivity, as numbers."""
