"""Formulas and a frame in; one set of rows and numeric columns out."""
