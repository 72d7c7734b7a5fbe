"""Exposures at several times."""
