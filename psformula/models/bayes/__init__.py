"""Samplers for the three Bayesian estimators, which exist for comparison."""
