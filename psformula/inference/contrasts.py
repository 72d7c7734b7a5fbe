"""The rows of a table as functions of the average potential outcomes."""

from collections.abc import Sequence

import numpy as np

from psformula.errors import PsformulaError, listing
from psformula.numerics.autodiff import Traced, gradient, log, raw, trace
from psformula.study.contrasts import Contrasts
from psformula.study.stage import by_level

NEGLIGIBLE = 1e-9


def compare(means: Sequence[Traced], contrasts: Contrasts) -> list[Traced]:
    """Each comparison; ratios as logarithms, and NaN where a mean is not inside their range."""
    scale = contrasts.scale

    def linked(point: int) -> Traced:
        if scale in (None, "difference"):
            return means[point]
        odds = means[point] if scale == "ratio" else means[point] / (1 - means[point])
        typical = np.max([np.abs(raw(mean)) for mean in means], axis=0)
        valid = (raw(odds) > NEGLIGIBLE * typical) & (scale == "ratio" or raw(odds) < 1 / NEGLIGIBLE)
        return log(odds) + np.where(valid, 0, np.nan)

    return [
        linked(row.point) if row.reference is None else (linked(row.point) - linked(row.reference)) / row.unit
        for row in contrasts.comparisons
    ]


def plain_values(
    compared: Sequence[Traced], means: Sequence[Traced], scale: str | None
) -> tuple[np.ndarray, np.ndarray]:
    """The full data's comparisons and means, which must be defined."""
    values, plain_means = (np.concatenate(list(map(raw, series))) for series in (compared, means))
    if np.isfinite(values).all():
        return values, plain_means
    if not np.isfinite(plain_means).all():
        raise PsformulaError(
            "The estimate is not finite.", "Some weights or predictions overflow.", "Check the data for extreme rows."
        )
    raise PsformulaError(
        f"The {str(scale).replace('_', ' ')} is not defined.",
        f"The average potential outcomes are {listing((f'{mean:.3g}' for mean in plain_means), quote=False)}, and "
        f"each must be {'above 0' if scale == 'ratio' else 'between 0 and 1'}.",
        'Use scale="difference".',
    )


def values_and_slopes(means: np.ndarray, contrasts: Contrasts) -> tuple[np.ndarray, np.ndarray]:
    """The comparisons of these means, and their derivatives in them."""
    with trace(means[None]) as traced:
        compared = compare(points := by_level(traced), contrasts)
        return plain_values(compared, points, contrasts.scale)[0], np.concatenate(list(map(gradient, compared)))
