"""Inverse probability weighting."""

from dataclasses import dataclass, replace

import numpy as np

from psformula.errors import Note, is_number, require, require_flag
from psformula.estimators.base import DISCRETE, Estimator, Remarks, Support
from psformula.estimators.curves import marginal_curve
from psformula.models.autodiff import Traced, clip, raw, total
from psformula.study.stage import Stage, by_level
from psformula.study.study import Study


@dataclass(frozen=True)
class IPW(Estimator):
    r"""Inverse probability weighting: :math:`\sum w_z Y / \sum w_z`, with :math:`w_z = 1\{Z = z\}\,h(X) / f(z \mid X)`.

    For a dose, the outcome formula's terms in the dose are fitted with weights :math:`f(Z) / f(Z \mid X)`.

    Parameters
    ----------
    truncate : float or (float, float), optional
        Pull extreme weights in. A pair gives their lower and upper quantiles; ``0.99`` is the upper one
        alone; ``0.01`` is short for ``(0.01, 0.99)``; a number above 1 is the largest weight allowed.
    normalize : bool
        False divides by the size of the target population instead (Horvitz-Thompson, named ``ipw_ht``).
    """

    truncate: float | tuple[float, float] | None = None
    normalize: bool = True

    name = "ipw"
    support = Support(inverse_weights=True)
    citation = "Robins, Hernán and Brumback 2000"

    def __post_init__(self) -> None:
        require_flag("normalize", self.normalize)
        value = self.truncate
        if isinstance(value, tuple | list):
            valid = len(value) == 2 and all(map(is_number, value)) and 0 <= value[0] < value[1] <= 1
            object.__setattr__(self, "truncate", tuple(value))
        else:
            valid = value is None or (is_number(value) and value > 0 and value not in (0.5, 1))
        require(valid, "truncate", value, "quantiles of the weights, such as 0.99 or (0.01, 0.99), or a cap above 1")

    @property
    def label(self) -> str:
        return "ipw" if self.normalize else "ipw_ht"

    def support_in(self, study: Study | None) -> Support:
        return self.support if self.normalize else replace(self.support, exposures=DISCRETE)

    def _limits(self, stage: Stage) -> tuple[np.ndarray, np.ndarray]:
        """Bounds for each row's weight. The focal level's weights are all 1 and stay so."""
        free = stage.study.codes != stage.question.target.focal
        value = self.truncate
        assert value is not None
        if isinstance(value, tuple) or value < 1:
            shares = value if isinstance(value, tuple) else (value, 1 - value) if value < 0.5 else (0, value)
            low, high = np.quantile(raw(stage.balancing)[0, free], shares)
            low, high = low if shares[0] else 0, high if shares[1] < 1 else np.inf
        else:
            low, high = 0, value
        return np.where(free, low, 0), np.where(free, high, np.inf)

    def _balancing(self, stage: Stage) -> Traced:
        if self.truncate is None:
            return stage.balancing
        return clip(stage.balancing, *stage.study.once((self, "limits"), lambda: self._limits(stage)))

    def means(self, stage: Stage) -> list[Traced]:
        weights = stage.balanced_weights if self.truncate is None else stage.weights * self._balancing(stage)
        if not stage.study.discrete:
            return marginal_curve(stage, stage.regress(self, stage.study.marginal, weights))
        if self.normalize:
            return stage.arm_means(weights)
        return by_level(stage.arm_totals(weights * stage.study.y) / total(stage.target)[:, None])

    def baseline(self, stage: Stage) -> list[Traced] | None:
        if self.truncate is not None:
            return None
        return self.means(stage) if self.normalize else [0.0] * len(stage.study.arms)

    def balancing_weights(self, stage: Stage) -> np.ndarray:
        return raw(self._balancing(stage))[0]

    def remarks(self, stage: Stage) -> Remarks:
        if self.truncate is None:
            return Remarks(stage.question.estimand)
        weights, (lows, highs) = raw(stage.balancing)[0], self._limits(stage)
        low, high = lows.max(), highs.min()
        changes = [f"{(weights < lows).sum():,} raised to {low:.3g}"] * bool(low)
        changes += [f"{(weights > highs).sum():,} capped at {high:.3g}"] * bool(np.isfinite(high))
        text = (
            f"Truncated {((weights < lows) | (weights > highs)).sum():,} weights ({' and '.join(changes) or 'none'}), "
            "which trades bias for precision; the interval does not allow for that bias."
        )
        return Remarks(f"{stage.question.estimand} (truncated)", (Note(text),))
