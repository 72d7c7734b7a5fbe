"""Weighted fits on arrays. Case weights have a leading axis of replicates: their shape is (R, n)."""
