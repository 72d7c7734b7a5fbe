"""The options of a call in; one finished analysis for each subgroup out."""
