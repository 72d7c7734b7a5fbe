"""How the rows that were dropped differ from those that were kept."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from psformula.data.cleaning import Values
from psformula.data.codings import natural_reference
from psformula.errors import label_of

#: A covariate is named if it is among so many whose standardised difference is largest, and that is past the limit.
MOST_NAMED, LEAST_DIFFERENCE = 2, 0.1
MOST_CATEGORIES = 20


def differences(
    always: Mapping[str, Values], covariates: Mapping[str, Values], dropped: np.ndarray, kept: np.ndarray
) -> str:
    """Of the exposure and the outcome `always`, and of the `covariates` that differ most, where they have a value."""

    def largest(columns: Mapping[str, Values]) -> list[tuple[float, str]]:
        by_column = (max(_compared(name, values, dropped, kept), default=None) for name, values in columns.items())
        return list(filter(None, by_column))

    most = [found for found in sorted(largest(covariates), reverse=True)[:MOST_NAMED] if found[0] > LEAST_DIFFERENCE]
    texts: Sequence[str] = [text for _, text in (*largest(always), *most)]
    return f" Dropped against kept: {'; '.join(texts)}." * bool(texts)


def _compared(name: str, values: Values, dropped: np.ndarray, kept: np.ndarray) -> Iterator[tuple[float, str]]:
    known = ~values.gaps()
    first, second = values.data[dropped & known], values.data[kept & known]
    if not (len(first) and len(second)) or len(values.levels or ()) > MOST_CATEGORIES:
        return
    if values.levels is None:
        means, spread = (first.mean(), second.mean()), np.sqrt((first.var() + second.var()) / 2)
        is_share = all(((part == 0) | (part == 1)).all() for part in (second[:50], second, first))
        shown = (f"{mean:.1%}" if is_share else f"{mean:.4g}" for mean in means)
        yield (
            abs(means[0] - means[1]) / (spread or np.inf),
            f"{'' if is_share else 'mean '}{name} {' against '.join(shown)}",
        )
        return
    skipped = natural_reference(values)[0] if len(values.levels) == 2 else None
    for code, level in enumerate(values.levels):
        if code != skipped:
            as_number = Values(np.where(known, values.data == code, np.nan), "number")
            yield from _compared(f"{name} = {label_of(level)}", as_number, dropped, kept)
