"""Real data sets, and generators of data with a known effect."""

from psformula.datasets.designs import binary_design, continuous_design, kang_schafer, two_visits
from psformula.datasets.studies import lalonde, nhefs

__all__ = ["binary_design", "continuous_design", "kang_schafer", "lalonde", "nhefs", "two_visits"]
