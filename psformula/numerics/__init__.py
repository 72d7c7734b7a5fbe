"""Array algorithms that know nothing of studies."""
