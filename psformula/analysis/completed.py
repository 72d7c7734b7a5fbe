"""Asking the same of each completed data set, and joining the answers."""

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeVar

import pandas as pd

F = TypeVar("F", bound=Callable[..., Any])
#: The columns that name a line of a diagnostic table.
_KEYS = ("time", "exposure", "estimator", "sample", "variable", "category", "level", "reference")


def over_imputations(join: Callable[[list[Any]], Any]) -> Callable[[F], F]:
    """For a function of an `analysis` and, perhaps, a `source` of further columns: each data set is its own source."""

    def decorate(function: Any) -> Any:
        signature = inspect.signature(function)

        @wraps(function)
        def joined(analysis: Any, *arguments: Any) -> Any:
            if not analysis.completed:
                return function(analysis, *arguments)
            given, answers = signature.bind(analysis, *arguments).arguments, []
            for each in analysis.completed:
                source = {"source": lambda table=each.plan.table: table} if "source" in given else {}
                answers.append(function(**given | {"analysis": each} | source))
            return join(answers)

        return joined

    return decorate


def by_index(answers: list[Any]) -> Any:
    """One under another, with the data set's number as the first level of the index."""
    return pd.concat(answers, keys=range(1, len(answers) + 1), names=["imputation"])


def by_column(answers: list[pd.DataFrame]) -> pd.DataFrame:
    return by_index(answers).reset_index("imputation").reset_index(drop=True)


def averaged(tables: Sequence[pd.DataFrame], by: str | None) -> pd.DataFrame:
    """Each line's mean over the data sets. Counts stay whole."""
    first, table = tables[0], pd.concat(tables)
    keys = [name for name in dict.fromkeys([by, *_KEYS]) if name in first]
    how = {name: "mean" if first[name].dtype.kind in "fi" else "first" for name in first if name not in keys}
    means = table.groupby(keys, sort=False, dropna=False, as_index=False).agg(how)[first.columns]
    counts = [name for name in how if first[name].dtype.kind == "i"]
    return means.assign(**{name: means[name].round().astype(int) for name in counts})
