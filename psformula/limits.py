"""The stated size limits. Each is checked before the memory that it guards is taken."""

from typing import NamedTuple

from psformula.errors import PsformulaError


class PastLimit(PsformulaError):
    """It ends the whole call, where another failure would only leave a row empty."""


class Limit(NamedTuple):
    most: int
    what: str
    remedy: str

    def check(self, size: float, context: str = "The call") -> None:
        if size > self.most:
            raise PastLimit(
                f"Too many {self.what}: the limit is {self.most:,}.",
                f"{context} needs at least {int(min(size, 1e18)):,}.",
                self.remedy,
            )


_SMALLER_MODEL = "Use fewer terms or interactions, or merge rare categories."

EXPANSION = Limit(20_000, "products of terms to expand", _SMALLER_MODEL)
COLUMNS = Limit(2_000, "design columns", _SMALLER_MODEL)
ALL_COLUMNS = Limit(50_000, "design columns, counting the largest factor's", _SMALLER_MODEL)
BORDER = Limit(5_000_000, "columns of the largest factor times other columns", _SMALLER_MODEL)
WRITTEN_OUT = Limit(
    2_000,
    "design columns to write out",
    "Merge rare categories, or do without what needs every column of a large factor: Cox models, samplers, learners, "
    'Mahalanobis distances, strata of a dose, g-estimation by category, inference="naive" and statsmodels results.',
)
CELLS = Limit(500_000_000, "design cells (rows times columns)", _SMALLER_MODEL)
COX_CELLS = Limit(
    100_000_000,
    "cells (rows times columns) in a Cox model",
    'Write its formula with fewer terms, or choose estimators="ipw", which fits none without `censoring`.',
)
LEVELS = Limit(50, "exposure levels", 'Merge levels, or give a dose as numbers with exposure="continuous".')
SUBGROUPS = Limit(100, "subgroups", 'Merge the values of `by`, or cut a number into ranges, as in by="cut(age, 3)".')
DOSES = Limit(500, "values in `at`", "Use a coarser grid.")
TIMES = Limit(500, "values in `times`", "Use a coarser grid, or leave `times` out of apo() for the whole curves.")
IMPUTATIONS = Limit(500, "imputations", "A few dozen are enough.")
SEQUENCE = Limit(1_000_000, "values in a sequence", "Use a coarser step.")
DRAWS = Limit(20_000_000, "stored draws (draws times rows of the table, or times coefficients)", "Ask for fewer draws.")
PAIRS = Limit(20_000_000, "matched pairs to list", "Tied rows are all paired: use the weights instead.")
ASSIGNMENT = Limit(
    100_000_000,
    "pairs for optimal or full matching to compare",
    'Match on the score with no caliper, which has no limit; add `exact` groups; or use method="nearest".',
)
SPLITS = Limit(1_000, "folds, over all repeats", "Five folds, repeated a few times, are enough.")
VISITS = Limit(50, "times of exposure", "Merge visits into longer periods.")
