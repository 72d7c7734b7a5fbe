"""A request in; plain records of every estimate and diagnostic out."""
