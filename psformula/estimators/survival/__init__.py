"""Versions of the estimators for a time to event."""
