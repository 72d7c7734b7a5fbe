"""Missing values: who is dropped, indicators, and imputation."""
