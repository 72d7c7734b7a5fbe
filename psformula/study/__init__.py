"""One analysis: the sample joined to its models, and those models under any case weights."""
