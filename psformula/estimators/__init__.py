"""Each estimator's equations, with what it supports declared beside it."""
