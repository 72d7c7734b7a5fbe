"""The equations of a generalised linear model, with extra columns that may differ between replicates."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from psformula.models import newton
from psformula.models.families import Family
from psformula.models.fitting import Start
from psformula.numerics.autodiff import Traced, combination, raw
from psformula.numerics.operators import Design, Operator
from psformula.numerics.stacks import extended, ridge_solved

MANY_EXTRAS = 4


def linear_predictor(
    design: Operator | None, coef: Traced, extras: Sequence[Traced] = (), standard: "ExtraColumns | None" = None
) -> Traced:
    """The design's coefficients come first, then one for each extra column, as it is or made `standard`."""
    kept = range(len(extras)) if standard is None else standard.kept
    if not kept:
        return None if design is None else design.dot(coef)
    width, centres = coef.shape[1] - len(kept), [standard.centre[k] if standard else 0.0 for k in kept]
    scaled = coef[:, width:] if standard is None else coef[:, width:] / np.array([standard.spread[k] for k in kept])
    added = combination(scaled, [extras[k] for k in kept], centres)
    return added if design is None else design.dot(coef[:, :width]) + added


@dataclass(frozen=True)
class GLM:
    """Sum of weights * column * residual = 0. Arrays have shape (R, n), or (1, n) if replicates share them."""

    design: Design | None
    family: Family
    weights: np.ndarray
    y: np.ndarray
    offset: np.ndarray | None = None
    extras: tuple[np.ndarray, ...] = ()
    from_zero: bool = False

    @property
    def linear(self) -> bool:
        return self.family.linear

    @property
    def width(self) -> int:
        return len(self.extras) + (0 if self.design is None else self.design.width)

    def index(self, coef: np.ndarray) -> np.ndarray:
        if self._shared_extras is None:
            return linear_predictor(self.design, coef, self.extras)
        added = coef[:, -len(self.extras) :] @ self._shared_extras
        return added if self.design is None else added + self.design.times(coef[:, : self.design.width])

    @cached_property
    def _shared_extras(self) -> np.ndarray | None:
        """As one matrix, if they are many and the same for every replicate."""
        is_shared = {extra.shape for extra in self.extras} == {(1, self.weights.shape[1])}
        return np.concatenate(self.extras) if is_shared and len(self.extras) >= MANY_EXTRAS else None

    def _shifted(self, index: np.ndarray) -> np.ndarray:
        return index if self.offset is None else index + self.offset

    def _column_totals(self, values: np.ndarray, extras: int | None = None) -> np.ndarray:
        totals = [] if self.design is None else [self.design.transposed_times(values)]
        totals += [np.vecdot(values, extra)[:, None] for extra in self.extras[:extras]]
        return totals[0] if len(totals) == 1 else np.concatenate(totals, axis=1)

    def score(self, index: np.ndarray) -> np.ndarray:
        residual = self.family.residual(self._shifted(index), self.y)
        in_place = residual if len(residual) >= len(self.weights) else None
        return self._column_totals(np.multiply(residual, self.weights, out=in_place))

    def gram(self, weights: np.ndarray | None = None) -> np.ndarray:
        weights = self.weights if weights is None else weights
        gram = np.empty((len(weights), 0, 0)) if self.design is None else self.design.gram(weights)
        return extended(gram, self.extra_rows(weights)) if self.extras else gram

    def extra_rows(self, weights: np.ndarray) -> np.ndarray:
        """The Gram matrix's rows for the extra columns."""
        rows = np.empty((len(weights), len(self.extras), self.width))
        for k, extra in enumerate(self.extras):
            totals = self._column_totals(weights * extra, k + 1)
            end = totals.shape[1]
            rows[:, k, :end], rows[:, :k, end - 1] = totals, totals[:, end - 1 - k : end - 1]
        return rows

    def hessian(self, index: np.ndarray) -> np.ndarray:
        if self.linear:
            return self.gram()
        return self.gram(self.weights * self.family.steering(self._shifted(index), self.y))

    def exact_hessian(self, index: np.ndarray) -> np.ndarray:
        return self.gram(self.weights * self.family.slope(self._shifted(index), self.y))

    def take(self, replicates: np.ndarray) -> "GLM":
        def rows(array: Any) -> Any:
            return array if array is None or len(array) == 1 else array[replicates]

        changed = {name: rows(getattr(self, name)) for name in ("weights", "y", "offset")}
        design = self.design and self.design.take(replicates)
        return replace(self, design=design, extras=tuple(map(rows, self.extras)), **changed)

    def cold_start(self) -> Start:
        """From a constant prediction, the outcome's mean, unless an offset already predicts it."""
        gram, size = self.gram(), self.weights.sum()
        coef, level = np.zeros((1, self.width)), np.zeros((1, 1))
        if not self.from_zero:
            level = self.family.index_of(np.atleast_2d((self.weights * self.y).sum() / size))
            level = level - (0 if self.offset is None else (self.weights * self.offset).sum() / size)
            coef = ridge_solved(gram, self._column_totals(self.weights * level), newton.RIDGE)
        index = self._shifted(level)
        steepness = (self.weights * self.family.steering(index, self.y)).sum() / size
        spread = (self.weights * self.family.residual(index + 0 * self.y, self.y) ** 2).sum() / steepness
        floor = 1e-12 * size * (float(level[0, 0]) ** 2 if self.linear else 1)
        return Start(coef, steepness * gram, max(spread, floor) / len(self.weights))

    def pearson(self, coef: np.ndarray) -> float:
        mean = self.family.inverse(self._shifted(self.index(coef)))
        return float((self.weights * (self.y - mean) ** 2 / self.family.variance(mean)).sum())

    def linearised(self, coef: np.ndarray) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        """The residuals, and how much a move of the linear predictor takes from them."""
        index = self._shifted(self.index(coef))
        slope = self.family.slope(index, self.y)
        return self.family.residual(index, self.y), lambda move: slope * move

    def column_runs(self) -> Iterator[tuple[slice, np.ndarray]]:
        n = self.weights.shape[1]
        for rows, columns in [(slice(0, n), np.empty((0, n)))] if self.design is None else self.design.column_runs():
            yield rows, np.concatenate([columns, *(np.broadcast_to(extra, (1, n))[:, rows] for extra in self.extras)])

    def pullback(self, coef: np.ndarray) -> Callable[[np.ndarray, list[int]], list[np.ndarray]]:
        """For the inputs in the order weights, y, offset, extras. A traced y needs a canonical link."""
        index = self._shifted(self.index(coef))
        residual = self.family.residual(index, self.y)
        first_extra = coef.shape[1] - len(self.extras)

        def through(direction: np.ndarray, wanted: list[int]) -> list[np.ndarray]:
            change = self.index(direction)
            derivatives = [change * (self.weights if position else residual) for position in wanted if position < 2]
            if wanted[-1] < 2:
                return derivatives
            by_index = -self.weights * self.family.slope(index, self.y) * change
            derivatives += [by_index] * (2 in wanted)
            if wanted[-1] > 2:  # An extra column acts through the index, and as a multiplier of the residuals.
                places = [first_extra + position - 3 for position in wanted if position > 2]
                factors = np.stack([coef[:, places], direction[:, places]], axis=2)
                derivatives += list((factors @ np.stack([by_index, self.weights * residual], axis=1)).swapaxes(0, 1))
            return derivatives

        return through


class ExtraColumns(NamedTuple):
    """Which extra columns add something to a design, and how they are standardised."""

    kept: tuple[int, ...] = ()
    centre: tuple[float, ...] = ()
    spread: tuple[float, ...] = ()

    @classmethod
    def choose(cls, equations: GLM, centred: bool) -> "ExtraColumns":
        centre = [float(e.mean()) if centred else 0.0 for e in equations.extras]
        spread = [float(np.sqrt(np.mean((e - c) ** 2))) for e, c in zip(equations.extras, centre, strict=True)]
        varying = [k for k, s in enumerate(spread) if s > 1e-9 * abs(centre[k])]
        if not varying:
            return cls()
        standard = cls(tuple(varying), tuple(centre), tuple(spread))
        rows = replace(equations, extras=tuple(standard.of(equations.extras))).extra_rows(equations.weights)[0]
        cross, gram = np.split(rows, [-len(varying)], axis=1)
        left, known = gram.copy(), []
        if equations.design is not None:
            left -= ridge_solved(equations.design.gram(equations.weights), cross, 1e-15) @ cross.T
        for place, k in enumerate(varying):
            if left[place, place] > 1e-11 * gram[place, place]:
                known.append(k)
                left = left - np.outer(left[place], left[place]) / left[place, place]
        return standard._replace(kept=tuple(known))

    def of(self, extras: Sequence[Traced]) -> list[Traced]:
        return [(extras[k] - self.centre[k]) * (1 / self.spread[k]) for k in self.kept]


def plain(value: Traced) -> Any:
    """An input of the equations as an untraced array of shape (R, n) or (1, n)."""
    return None if value is None else np.atleast_2d(raw(value))
