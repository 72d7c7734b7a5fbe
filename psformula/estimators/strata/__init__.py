"""Estimators that compare within strata."""
