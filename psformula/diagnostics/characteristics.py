"""The numbers of a Table 1: who is in each arm, before and after adjustment."""

from collections.abc import Container, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from psformula import limits
from psformula.data.cleaning import Values
from psformula.data.codings import natural_reference
from psformula.diagnostics.balance import statistics_for
from psformula.diagnostics.covariates import Covariate
from psformula.errors import label_of
from psformula.study.stage import Stage

SAMPLES = ("before", "after")
COLUMNS = ["sample", "variable", "category", "level", "n", "count", "percent", "mean", "sd", "median", "q1", "q3"]
#: A yes/no variable's line needs no category if the one counted is called so.
_YES = {"1", "true", "yes", "y"}


def characteristics(
    stage: Stage,
    variables: Mapping[str, Values],
    balancing: np.ndarray,
    medians: Container[str],
    imputed: Mapping[str, np.ndarray],
) -> pd.DataFrame:
    """`variables` are in the data's order, and may have gaps. Each is described among the rows that have it.

    The gaps that were `imputed`, in the study's order, count as missing too.
    """
    study, sets = stage.study, [np.ones(stage.study.n), balancing]
    statistics = statistics_for(study.exposure)
    complete, lines = statistics(stage, sets, 0), list[dict[str, Any]]()
    for name, values in variables.items():
        values = values.take(study.encoder.sorted(np.arange(study.n)))
        known = ~values.gaps()
        filled = values.take(np.where(known, np.arange(study.n), known.argmax()))
        covariate, shown = _as_covariate(name, filled) if known.any() else (Covariate(name, values.data), {0: None})
        own = complete if known.all() else statistics(stage, sets, 0, known)
        means, variances, _ = own.weightings.summary(covariate)
        for s, (sample, weights) in enumerate(zip(SAMPLES, sets, strict=True)):
            imbalance = own.sizes(covariate, s)
            for a, (level, arm) in enumerate(zip(study.exposure.levels or [np.nan], study.exposure.arms, strict=True)):
                used = weights[arm] > 0
                n, missing = int(used.sum()), int((used & ~known[arm]).sum())
                filled_in = int((used & imputed[name][arm]).sum()) if name in imputed else 0
                for c, category in shown.items():
                    line = {"sample": sample, "variable": name, "category": category, "level": level, "n": n}
                    if covariate.categories:
                        count = int((used & known[arm] & (covariate.data[arm] == c)).sum())
                        line |= {"count": count, "percent": 100 * means[s, a, c]}
                    else:
                        line |= {"mean": means[s, a, c], "sd": np.sqrt(variances[s, a, c])}
                    if name in medians and not covariate.categories:
                        line.update(_quartiles(covariate.data[arm], own.weightings.shares[s, arm]))
                    lines.append(line | {statistics.measure: imbalance[c], "missing": missing + filled_in})
    return pd.DataFrame(lines, columns=[*COLUMNS, statistics.measure, "missing"])


def _as_covariate(name: str, values: Values) -> tuple[Covariate, dict[int, str | None]]:
    """Also the categories that get a line, by position: of two, only the one that means yes."""
    if values.levels is None and not np.isin(values.data, (values.data.min(), values.data.max())).all():
        return Covariate(name, values.data), {0: None}
    coded = values.categories()
    categories = tuple(map(label_of, coded.levels or ()))
    limits.ALL_COLUMNS.check(len(categories), f"The description of {name}")
    shown: dict[int, str | None] = dict(enumerate(categories))
    if len(categories) == 2:
        yes = 1 - natural_reference(coded)[0]
        shown = {yes: None if categories[yes].casefold() in _YES else categories[yes]}
    return Covariate(name, coded.data, categories), shown


def _quartiles(data: np.ndarray, weights: np.ndarray) -> Iterator[tuple[str, float]]:
    """With equal weights they are R's and NumPy's default ones."""
    order = np.lexsort((weights, data))
    order = order[weights[order] > 0]
    centres = np.cumsum(weights[order]) - weights[order] / 2
    for name, share in (("median", 0.5), ("q1", 0.25), ("q3", 0.75)) if len(order) else ():
        yield name, float(np.interp(centres[0] + share * np.ptp(centres), centres, data[order]))
