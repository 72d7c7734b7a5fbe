"""A frame in; clean columns out, or the reason why one cannot be read."""
