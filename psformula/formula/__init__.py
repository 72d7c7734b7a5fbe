"""Formula text in; terms, and their numeric columns at any exposure, out."""
