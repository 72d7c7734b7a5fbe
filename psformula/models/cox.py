"""The equations of a weighted Cox model, with Efron's method for ties, and its baseline hazard."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from psformula.models.fitting import Start
from psformula.numerics.autodiff import Traced, exp, gather, gradient, raw, total, trace
from psformula.numerics.operators import Design
from psformula.numerics.risk_sets import RiskSets
from psformula.numerics.stacks import written_out


class Efron(NamedTuple):
    """The k events at one time give k terms. The j-th has their mean weight, and j/k of them have left its risk set.

    Rows of weight 0 do not count in k. Arrays have shape (R, failing rows).
    """

    sets: RiskSets
    weights: Traced
    gone: np.ndarray | None

    @classmethod
    def of(cls, sets: RiskSets, weights: Traced, split_ties: bool = True) -> "Efron":
        """Without `split_ties` each time gives one term, which is Breslow's method."""
        own = gather(weights, sets.failing)
        if len(sets.times) == len(sets.failing):
            return cls(sets, own, None)
        if not split_ties:
            return cls(sets, sets.by_time(own), None)
        tied = np.maximum(sets.by_time(1.0 * (raw(own) > 0)), 1)[:, sets.own_time]
        counts = sets.rank_in_tie < tied
        return cls(sets, gather(sets.by_time(own), sets.own_time) * (counts / tied), sets.rank_in_tie * counts / tied)

    def totals(self, values: Traced) -> Traced:
        """Of `values`, over each term's risk set."""
        at_risk = self.sets.at_risk(values)
        if self.gone is None:
            return at_risk
        own_time = self.sets.own_time
        return gather(at_risk, own_time) - self.gone * gather(self.sets.failed(values), own_time)

    def sizes(self, weighted_hazards: Traced) -> Traced:
        """Those totals, with 1 for an empty set, whose term has no weight."""
        sizes = self.totals(weighted_hazards)
        return sizes + (raw(sizes) <= 0)

    def exposure(self, sizes: np.ndarray) -> np.ndarray:
        """The baseline hazard that each row lived through."""
        steps = self.weights / sizes
        lived = self.sets.while_at_risk(steps if self.gone is None else self.sets.by_time(steps))
        if self.gone is not None:
            lived[:, self.sets.failing] -= self.sets.by_time(steps * self.gone)[:, self.sets.own_time]
        return lived


def baseline_jumps(sets: RiskSets, weights: Traced, index: Traced) -> Traced:
    """The rise of the baseline's cumulative hazard at each of the sets' times."""
    efron = Efron.of(sets, weights)
    return sets.by_time(efron.weights / efron.sizes(weights * exp(index)))


@dataclass(frozen=True)
class Cox:
    """Each of the `strata`, a run of rows with its risk sets, has its own baseline.

    The design holds a constant for each. The likelihood says nothing of those, and the equations set them so that
    each stratum's mean predictor is 0.
    """

    design: Design
    weights: np.ndarray
    strata: Sequence[tuple[slice, RiskSets]]
    efron: bool = True

    linear = False

    @cached_property
    def _terms(self) -> list[Efron]:
        return [Efron.of(sets, self.weights[:, rows], self.efron) for rows, sets in self.strata]

    @cached_property
    def _event_share(self) -> float:
        return max(sum(len(sets.failing) for _, sets in self.strata), 1) / self.design.n

    def index(self, coef: np.ndarray) -> np.ndarray:
        return self.design.times(coef)

    def score(self, index: np.ndarray) -> np.ndarray:
        """The columns times the weighted martingale residuals."""
        residuals = np.empty(np.broadcast_shapes(index.shape, self.weights.shape))
        for (rows, sets), efron in zip(self.strata, self._terms, strict=True):
            weights, own = self.weights[:, rows], residuals[:, rows]
            hazards = weights * np.exp(index[:, rows])
            own[:] = -hazards * efron.exposure(efron.sizes(hazards))
            own[:, sets.failing] += weights[:, sets.failing]
            own -= self._event_share * index[:, rows].mean(axis=1, keepdims=True)
        return self.design.transposed_times(residuals)

    def hessian(self, index: np.ndarray) -> np.ndarray:
        index, columns = np.broadcast_to(index, self.weights.shape), self.design.columns()
        hessians = np.zeros((len(index), len(columns), len(columns)))
        for hessian, weights, predictor in zip(hessians, self.weights[:, None], index[:, None], strict=True):
            for rows, sets in self.strata:
                efron, x = Efron.of(sets, weights[:, rows], self.efron), columns[:, rows]
                hazards = weights[:, rows] * np.exp(predictor[:, rows])
                sizes, weighted = efron.sizes(hazards), x * hazards
                means, centre = efron.totals(weighted) / sizes, x.mean(axis=1)
                hessian += (weighted * efron.exposure(sizes)) @ x.T - (means * efron.weights) @ means.T
                hessian += self._event_share * x.shape[1] * np.outer(centre, centre)
        return hessians

    exact_hessian = hessian

    def gram(self) -> np.ndarray:
        return written_out(self.design.gram(self.weights))

    def take(self, replicates: np.ndarray) -> "Cox":
        return replace(self, weights=self.weights[replicates])

    def cold_start(self) -> Start:
        events = self._event_share * np.nanmean(self.weights)
        plain_gram = written_out(self.design.gram(np.ones((1, self.design.n))))
        return Start(
            np.zeros((1, self.design.width)), (events + self._event_share) / 2 * plain_gram, events * self.design.n
        )

    def pullback(self, coef: np.ndarray) -> Callable[[np.ndarray, list[int]], list[np.ndarray]]:
        relative_hazards = np.exp(self.index(coef))

        def through(direction: np.ndarray, _: list[int]) -> list[np.ndarray]:
            """The score along a direction is the events' total of that column, less its means over the risk sets."""
            column, derivatives = self.index(direction), []
            for rows, sets in self.strata:
                with trace(self.weights[:, rows]) as weights:
                    efron, hazards = Efron.of(sets, weights, self.efron), weights * relative_hazards[:, rows]
                    means = efron.totals(hazards * column[:, rows]) / efron.sizes(hazards)
                    observed = total(gather(weights, sets.failing), column[:, rows][:, sets.failing])
                    derivatives.append(gradient(observed - total(efron.weights, means)))
            return [np.concatenate(derivatives, axis=1)]

        return through
