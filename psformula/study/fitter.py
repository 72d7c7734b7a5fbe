"""Fitting models to the full data, once each, and to replicates from there."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from psformula.errors import PsformulaError
from psformula.models import fitting
from psformula.models.families import Family
from psformula.models.fitting import Equations, Fit
from psformula.models.glm import GLM, ExtraColumns, plain
from psformula.numerics.autodiff import Traced, raw
from psformula.numerics.stacks import largest
from psformula.study.regressors import Regressors

#: What has been computed from the full data, of one study or of one of its outcomes.
Store = dict[Hashable, Any]
#: The error to raise, given the fit that failed.
Failure = Callable[[Fit], PsformulaError]


class _Stored(NamedTuple):
    fit: Fit
    fingerprint: np.ndarray


def _fingerprint(inputs: Sequence[Traced]) -> np.ndarray:
    """Each input's total, and some of its values."""
    arrays = [np.ravel(raw(given)) for given in inputs if given is not None]
    return np.concatenate([np.append(array[:: len(array) // 64 + 1], array.sum()) for array in arrays])


class Fitter:
    """For the full data. A fit is stored under its key, and refuses other inputs than its own."""

    is_replicate = False

    def __init__(self, store: Store) -> None:
        self.store = store

    def fit(self, key: Hashable, equations: Equations, inputs: Sequence[Traced], failure: Failure) -> Fit:
        """Solve `equations`, which hold the plain values of `inputs`, as a function of those."""
        fingerprint = _fingerprint(inputs)
        if key not in self.store:
            self.store[key] = _Stored(fitting.fit(equations), fingerprint)
        fit, own = self.store[key]
        if own.shape != fingerprint.shape or not np.allclose(own, fingerprint, 1e-9, 1e-6, equal_nan=True):
            raise RuntimeError(f"The fit stored under {key!r} has other inputs. Give each fit a key of its own.")
        if not (np.isfinite(fit.coef).all() and np.isfinite(largest(fit.inverse)).all()):
            raise failure(fit)
        return self._linked(fit, equations, inputs)

    def unstored(self, equations: Equations, inputs: Sequence[Traced]) -> Fit:
        """For a small model whose weights differ from call to call."""
        return fitting.fit(equations).linked(equations, inputs)

    def _linked(self, fit: Fit, equations: Any, inputs: Sequence[Traced]) -> Fit:
        return fit.linked(equations, inputs)

    def glm(
        self,
        key: Hashable,
        regressors: Regressors | None,
        family: Family,
        weights: Traced,
        y: Traced,
        failure: Failure,
        offset: Traced = None,
        extras: Sequence[Traced] = (),
        from_zero: bool = False,
    ) -> tuple[Fit, ExtraColumns]:
        """A weighted GLM, and how its `extras` were standardised. If `from_zero`, the offset is a first prediction."""
        design = None if regressors is None else regressors.observed
        equations = GLM(design, family, raw(weights), plain(y), plain(offset), tuple(map(plain, extras)), from_zero)
        standard = ExtraColumns()
        if extras:
            if (key, ExtraColumns) not in self.store:
                centred = regressors is not None and regressors.has_intercept
                self.store[key, ExtraColumns] = ExtraColumns.choose(equations, centred)
            standard = self.store[key, ExtraColumns]
            extras = standard.of(extras)
            if regressors is not None:
                regressors.require_room("outcome", len(extras))
            equations = replace(equations, extras=tuple(map(plain, extras)))
        return self.fit(key, equations, [weights, y, offset, *extras], failure), standard


class ReplicateFitter(Fitter):
    """For a block of replicates, which start from the full data's fit. One that fails has NaN."""

    is_replicate = True

    def fit(self, key: Hashable, equations: Equations, inputs: Sequence[Traced], failure: Failure) -> Fit:
        return fitting.fit(equations, self.store[key].fit)
