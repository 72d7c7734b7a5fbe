"""Bell and McCaffrey's (2002) correction of influence values, for stacked equations.

A fit is drawn towards its own units, so their residuals, and the sandwich made of them, are too small. Each fit and
mean here adds to the derivative in a unit's weight what that pull hides. For least squares with independent rows,
this divides each residual by √(1 - leverage), as HC2 does. No value changes.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from psformula.models.fitting import Fit
from psformula.numerics.autodiff import Traced, attach, attach_jointly, raw
from psformula.numerics.bordered import BorderedInverse
from psformula.numerics.stacks import is_bordered
from psformula.study.fitter import Fitter, Store
from psformula.study.sampling import Sampling

#: A unit of higher leverage has next to no residual, and dividing by the rest would only enlarge rounding error.
MOST_LEVERAGE = 0.99


def _restored(pull: np.ndarray, leverage: np.ndarray) -> np.ndarray:
    """The part of a unit's `pull` on its own prediction that makes its residual r / √(1 - leverage)."""
    h = np.nan_to_num(leverage).clip(1e-9, MOST_LEVERAGE)
    return pull * (1 / np.sqrt(1 - h) - 1) / h


class Leverage:
    """`root` is the traced case weights."""

    def __init__(self, sampling: Sampling, root: Traced) -> None:
        self.sampling, self.root = sampling, root

    def of_means(self, means: Traced, weights: Traced, values: Traced, groups: np.ndarray) -> Traced:
        """`means` are those of `values` within `groups` of rows, in any shape."""
        w, centres = raw(weights)[0], np.ravel(raw(means))
        shares = np.nan_to_num(w / np.bincount(groups, w)[groups])
        pull, leverage = self.sampling.own_totals(
            np.array([shares * (raw(values)[0] - centres[groups]), shares]), groups
        )
        hidden = shares * _restored(pull, leverage) / self.sampling.weights
        return attach(raw(means), (means, lambda g: g), (self.root, lambda g: g.ravel()[groups] * hidden))

    def shares(self, weights: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """The leverage of each row's unit in a weighted mean: its share of its group's weight."""
        own = np.nan_to_num(weights / np.bincount(groups, weights[0])[groups])
        return self.sampling.own_totals(own, groups).clip(0, MOST_LEVERAGE)

    def of_weights(self, weights: Traced, groups: np.ndarray) -> Traced:
        spare = 1 - self.shares(raw(weights), groups)
        return attach(raw(weights), (weights, lambda g: g / np.sqrt(spare)))

    def of_fit(self, fit: Fit, equations: Any) -> Fit:
        """Its `own_pull`, added to a row's own linear predictor, takes that row's unit out of the prediction."""
        coef, weights, sampling = raw(fit.coef), equations.weights, self.sampling
        residuals, curvature = equations.linearised(coef)
        find_pull = self._pull_by_category if is_bordered(fit.inverse) else self._pull
        pull = find_pull(equations, fit.inverse[0], weights * residuals)
        along = np.array([(weights * terms * pull).sum(axis=0) for terms in (curvature(pull), residuals)])
        pull = _restored(pull, np.divide(*sampling.own_totals(along)))
        hidden = weights * curvature(pull) / sampling.weights

        def by_weight(g: np.ndarray) -> np.ndarray:
            return (hidden * equations.index(fit.times_inverse(g)).reshape(hidden.shape)).sum(axis=0, keepdims=True)

        own = attach_jointly(0 * pull, [self.root], lambda g, _: [-(g * pull).sum(axis=0) / sampling.weights])
        return replace(fit, coef=attach(coef, (fit.coef, lambda g: g), (self.root, by_weight)), own_pull=own)

    def _pull(self, equations: Any, inverse: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        """x' H⁻¹ ψ for each row, where ψ sums the estimating function over its unit; of the shape of `residuals`."""

        def scores(rows: slice, columns: np.ndarray) -> np.ndarray:
            return (residuals[:, None, rows] * columns).reshape(len(inverse), -1)

        steps = self.sampling.own_steps(inverse, ((rows, scores(rows, x)) for rows, x in equations.column_runs()))
        pull = np.empty(residuals.shape)
        for (rows, columns), step in zip(equations.column_runs(), steps, strict=True):
            pull[:, rows] = (step.reshape(len(pull), *columns.shape) * columns).sum(axis=1)
        return pull

    def _pull_by_category(self, equations: Any, inverse: BorderedInverse, residuals: np.ndarray) -> np.ndarray:
        """The same, one rank of the inverse at a time. Its blocks join a row to its unit's part of its category."""
        slots, categories, pull = inverse.layout.slots, equations.design.categories, np.zeros(residuals.shape)
        within = inverse.layout.blocks_times(inverse.blocks, slots).T, slots.T, categories
        for lefts, rights, groups in (within, (inverse.left.T, inverse.right, None)):
            for pair in zip(lefts, rights, strict=True):
                left, right = equations.index(np.array(pair)).reshape(2, *residuals.shape)
                pull += left * self.sampling.own_totals((right * residuals).sum(axis=0, keepdims=True), groups)
        return pull


class CorrectedFitter(Fitter):
    def __init__(self, store: Store, leverage: Leverage) -> None:
        self.store, self.leverage = store, leverage

    def _linked(self, fit: Fit, equations: Any, inputs: Sequence[Traced]) -> Fit:
        return self.leverage.of_fit(fit.linked(equations, inputs), equations)
