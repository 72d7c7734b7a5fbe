"""Inverse probability weighting."""

from dataclasses import dataclass

import numpy as np

from psformula.errors import counted, is_number, require, require_flag
from psformula.estimators.base import ANY_OUTCOME, ImpliesWeights, Remarks, Support, Widenable
from psformula.notes import Note
from psformula.numerics.autodiff import Traced, clip, raw, total
from psformula.study.stage import Stage, by_level, per_study


@dataclass(frozen=True)
class IPW(ImpliesWeights, Widenable):
    r"""Inverse probability weighting: :math:`\sum w_z Y / \sum w_z`, with :math:`w_z = 1\{Z = z\}\,h(X) / f(z \mid X)`.

    For a dose, the outcome formula's terms in the dose are fitted with weights :math:`f(Z) / f(Z \mid X)`.

    Parameters
    ----------
    truncate : float or (float, float), optional
        Pull extreme weights in. A pair gives their lower and upper quantiles; ``0.99`` is the upper one
        alone; ``0.01`` is short for ``(0.01, 0.99)``; a number above 1 is the largest weight allowed.
    normalize : bool
        False divides by the size of the target population instead (Horvitz-Thompson, named ``ipw_ht``).
    stabilise : bool
        For exposures at several times, whether to multiply by the chance of each given the earlier ones.
    """

    truncate: float | tuple[float, float] | None = None
    normalize: bool = True
    stabilise: bool = True

    name, title = "ipw", "inverse probability weighting"
    support = Support(outcomes=ANY_OUTCOME, weighting="inverse")
    citation = "Robins, Hernán and Brumback 2000"

    def __post_init__(self) -> None:
        require_flag("normalize", self.normalize)
        require_flag("stabilise", self.stabilise)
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

    @property
    def suits_options(self) -> bool:
        return self.normalize

    def obstacle(self, stage: Stage) -> str | None:
        return super().obstacle(stage) if self.stabilise else "`stabilise` is for exposures at several times"

    def description(self) -> str:
        weights = "with normalised weights" if self.normalize else "with weights that were not normalised"
        return f"{self.title} {weights}{self.truncation}"

    @property
    def truncation(self) -> str:
        if self.truncate is None:
            return ""
        shares = [f"{100 * share:g}%" for share in _quantiles(self.truncate) or () if 0 < share < 1]
        where = f"their {' and '.join(shares)} quantile{'s' * (len(shares) > 1)}" if shares else str(self.truncate)
        return f", truncated at {where}"

    def particulars(self, stage: Stage) -> str:
        return "" if self.truncate is None else f"{counted(self._truncated(stage), 'weight')} changed"

    def _truncated(self, stage: Stage) -> int:
        return int((self.implied_weights(stage) != raw(self.untruncated(stage))[0]).sum())

    def untruncated(self, stage: Stage) -> Traced:
        return stage.balancing

    def limits_among(self, weights: np.ndarray) -> tuple[float, float]:
        if (shares := _quantiles(self.truncate or np.inf)) is None:
            return 0, self.truncate  # type: ignore[return-value]
        low, high = np.quantile(weights, shares)
        return low if shares[0] else 0, high if shares[1] < 1 else np.inf

    def limits(self, stage: Stage) -> tuple[np.ndarray, np.ndarray]:
        """Bounds for each row's weight."""
        return _limits(stage, self)

    def balancing(self, stage: Stage) -> Traced:
        weights = self.untruncated(stage)
        return weights if self.truncate is None else clip(weights, *self.limits(stage))

    def case_weights(self, stage: Stage) -> Traced:
        return stage.balanced_weights if self.truncate is None else stage.weights * self.balancing(stage)

    def means(self, stage: Stage) -> list[Traced]:
        return stage.arm_means(self.case_weights(stage))

    def implied_weights(self, stage: Stage) -> np.ndarray:
        return raw(self.balancing(stage))[0]

    def baseline(self, stage: Stage) -> list[Traced] | None:
        return self.means(stage) if self.truncate is None else None

    def remarks(self, stage: Stage) -> Remarks:
        if self.truncate is None:
            return Remarks()
        weights, (lows, highs) = raw(self.untruncated(stage))[0], self.limits(stage)
        low, high = lows.max(), highs.min()
        changes = [f"{(weights < lows).sum():,} raised to {low:.3g}"] * bool(low)
        changes += [f"{(weights > highs).sum():,} capped at {high:.3g}"] * bool(np.isfinite(high))
        text = (
            f"Truncated {self._truncated(stage):,} weights ({' and '.join(changes) or 'none'}), "
            "which trades bias for precision; the interval does not allow for that bias."
        )
        return Remarks((Note("estimand", text),), f"{stage.study.target.name} (truncated)")


class HorvitzThompson(IPW):
    title, support = "Horvitz-Thompson weighting", Support(weighting="inverse")

    @property
    def suits_options(self) -> bool:
        return not self.normalize

    def means(self, stage: Stage) -> list[Traced]:
        return by_level(
            stage.arm_totals(stage.followed(self.case_weights(stage)) * stage.y) / total(stage.target)[:, None]
        )

    def baseline(self, stage: Stage) -> list[Traced] | None:
        return [0.0] * len(stage.outcome.points) if self.truncate is None else None


def _quantiles(truncate: float | tuple[float, float]) -> tuple[float, float] | None:
    """None for a cap."""
    if isinstance(truncate, tuple):
        return truncate
    return None if truncate > 1 else (truncate, 1 - truncate) if truncate < 0.5 else (0, truncate)


@per_study
def _limits(stage: Stage, estimator: IPW) -> tuple[np.ndarray, np.ndarray]:
    """The focal level's weights are all 1 and stay so."""
    free = stage.study.exposure.codes != stage.study.target.focal
    low, high = estimator.limits_among(stage.balancing[0, free])
    return np.where(free, low, 0), np.where(free, high, np.inf)
