"""Estimators that match rows."""
