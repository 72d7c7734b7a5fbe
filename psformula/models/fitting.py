"""A fit: the solution of estimating equations, differentiable by the implicit function theorem."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from psformula.models import newton
from psformula.numerics.autodiff import Traced, attach_jointly
from psformula.numerics.operators import arbitrary_direction
from psformula.numerics.stacks import hold_on_null, invert, largest, solved, times, transposed

MOST_CONDITION = 1e7


class Start(NamedTuple):
    """A cold start, with a guess at the Hessian there and the size of the deviance."""

    coef: np.ndarray
    hessian: np.ndarray
    scale: float


class Equations(newton.Problem, Protocol):
    @property
    def weights(self) -> np.ndarray: ...
    def cold_start(self) -> Start: ...
    def exact_hessian(self, index: np.ndarray) -> np.ndarray: ...
    def gram(self) -> np.ndarray: ...
    def pullback(self, coef: np.ndarray) -> Any:
        """A function from a direction in the coefficients to the score's derivative in each wanted input."""


@dataclass(frozen=True)
class Fit:
    """`coef` is NaN for a failed replicate.

    `drift` is the direction in which coefficients run to infinity (separation), and `free` a direction
    that the weighted rows say nothing of. Each is None if no replicate has one.
    """

    coef: Traced
    inverse: np.ndarray
    start: Start
    drift: np.ndarray | None = None
    find_free: Callable[[], np.ndarray | None] | None = None
    #: Zeros to add to each row's own linear predictor, whose derivative corrects for leverage.
    own_pull: Traced = None
    #: Kept only where it is so nearly singular that its `inverse` has lost most of its digits.
    hessian: np.ndarray | None = None

    def with_hessian(self, hessian: np.ndarray) -> "Fit":
        inverse = invert(hessian)
        is_sound = (largest(hessian) * largest(inverse) < MOST_CONDITION).all()
        return replace(self, inverse=inverse, hessian=None if is_sound else hessian)

    def times_inverse(self, vectors: np.ndarray) -> np.ndarray:
        """Each replicate's row of `vectors` times its inverse Hessian."""
        if self.hessian is None:
            return times(transposed(self.inverse), vectors)
        return solved(transposed(self.hessian), vectors[:, :, None])[:, :, 0]

    @property
    def free(self) -> np.ndarray | None:
        """Found on first use, since it can cost a Gram matrix and only counterfactual predictions need it."""
        return None if self.find_free is None else self.find_free()

    def linked(self, equations: Equations, inputs: Sequence[Traced]) -> "Fit":
        """The same fit, as a function of the traced `inputs` of its equations."""
        coef = self.coef
        through = cache(lambda: equations.pullback(coef))
        linked = attach_jointly(coef, inputs, lambda g, wanted: through()(self.times_inverse(g), wanted))
        return replace(self, coef=linked)


def fit(equations: Equations, full: Fit | None = None, differentiable: bool = False) -> Fit:
    """Fit the full data or, given that `full` fit to start from, a block of replicates.

    Replicates keep an approximate inverse Hessian unless they are to be `differentiable`.
    """
    start, hold, free = _cold_start(equations) if full is None else (full.start, None, None)
    ridge = newton.RIDGE * start.hessian if hold is None else newton.RIDGE * start.hessian + hold
    if full is not None and equations.linear:
        index = equations.index(full.coef)
        hessian = equations.hessian(index) + ridge
        step, free = solved_with_free_direction(hessian, ridge, equations.score(index))
        stepped = Fit(full.coef + step, full.inverse, start, None, lambda: free)
        return stepped.with_hessian(hessian) if differentiable else stepped
    tolerance = newton.FULL_DATA_TOLERANCE if full is None else newton.REPLICATE_TOLERANCE
    # A solution at infinity is no place to start: every replicate would seem to have converged there.
    if full is not None and full.drift is None and not differentiable:
        found = newton.solve(equations, full.coef, full.inverse, ridge, tolerance, start.scale, warm=True)
    else:
        guess = invert(start.hessian + ridge)
        found = newton.solve(equations, start.coef, guess, ridge, tolerance, start.scale)
    if equations.linear:
        return Fit(found.coef, found.inverse, start, None, None if free is None else partial(np.asarray, free))
    if full is None and found.gave_up_at is not None and len(found.coef) == 1:
        return Fit(found.coef, found.inverse, start, drift=found.gave_up_at)

    @cache
    def find_free() -> np.ndarray | None:
        """The Hessian is singular under separation too: only the plain Gram matrix shows a free direction."""
        gram = equations.gram()
        scaled = ridge * (largest(gram).max() / largest(start.hessian).max())
        return solved_with_free_direction(gram + scaled, scaled, found.last_step)[1]

    result = Fit(found.coef, found.inverse, start, _drift(equations, found.last_step))
    if full is None or differentiable:
        result = result.with_hessian(equations.exact_hessian(equations.index(found.coef)) + ridge)
    if hold is not None:
        return replace(result, find_free=partial(np.asarray, free))
    may_be_free = full is not None and (differentiable or (equations.weights == 0).any())
    return replace(result, find_free=find_free) if may_be_free else result


def _cold_start(equations: Equations) -> tuple[Start, np.ndarray | None, np.ndarray | None]:
    """If only rows of no weight speak of some directions in the coefficients: also what holds those, and one such."""
    start = equations.cold_start()
    if len(equations.weights) > 1 or equations.weights.all():
        return start, None, None
    gram = equations.gram()
    unseen = hold_on_null(gram)
    if not largest(unseen).any():
        return start, None, None
    hold, holding_gram = largest(start.hessian)[0] * unseen, largest(gram)[0] * unseen
    push = times(holding_gram, arbitrary_direction(start.coef.shape[1])[None])
    free = solved(gram + holding_gram, push[:, :, None])[:, :, 0]
    return start._replace(hessian=start.hessian + hold), hold, free / np.abs(free).max()


def _drift(equations: Equations, last_step: np.ndarray) -> np.ndarray | None:
    """At a finite solution the last step is negligible; under separation it moves some rows by about 1."""
    if np.abs(last_step).max(initial=0) < 1e-5:
        return None
    moves = np.abs(equations.index(last_step)).reshape(len(last_step), -1, equations.weights.shape[1])
    moving = (moves.max(axis=1) * (equations.weights > 0)).max(axis=1) > 0.05
    return last_step * moving[:, None] if moving.any() else None


def solved_with_free_direction(
    matrices: np.ndarray, ridge: np.ndarray, right: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    """Solve for `right`. Only the ridge holds a free direction, so a push of its size finds any."""
    push = np.broadcast_to(times(ridge, arbitrary_direction(right.shape[1])[None]), right.shape)
    solution, direction = solved(matrices, np.stack([right, push], axis=2)).transpose(2, 0, 1)
    loose = np.abs(direction).max(axis=1, initial=0) > 1e-3
    return solution, direction * loose[:, None] if loose.any() else None
