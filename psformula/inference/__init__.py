"""Intervals for any estimator: each kind of inference is a choice of case weights."""
