"""Rows, exposure, outcome and their models, under any case weights."""
