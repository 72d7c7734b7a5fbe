"""Imputation by chained equations (van Buuren and Groothuis-Oudshoorn 2011), with models that agree with the analysis.

A column that enters the formulas only as itself is drawn from its regression on everything else, in each arm. No such
regression agrees with an analysis that has the column's square or a product of it. That column is drawn instead in
proportion to its chance given the other covariates, times the likelihood of the row's exposure and outcome. This is
the substantive-model-compatible method of Bartlett, Seaman, White and Carpenter (2015).
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from psformula.models.multinomial import softmax
from psformula.study.gaps.clusters import cluster_predictors
from psformula.study.gaps.donors import Response, proposer, sampler
from psformula.study.gaps.likelihoods import Likelihood, of_response, of_times
from psformula.study.gaps.predictors import Predictors
from psformula.study.gaps.regressions import Regression
from psformula.study.survival.follow_up import FollowUp

SWEEPS = 10
#: In each sweep a row's present value competes with so many candidates, which are weighed for so many rows at a time.
CANDIDATES, ROWS_AT_A_TIME = 10, 10_000


class Incomplete(NamedTuple):
    """A column with `gaps`. Its `response` means nothing in those."""

    response: Response
    gaps: np.ndarray
    is_outcome: bool = False
    #: Whether it is drawn by the likelihood of the exposure and the outcome.
    by_likelihood: bool = False


class Observed(NamedTuple):
    """An outcome, or whether it was seen, with the rows in which it is `known`."""

    response: Response
    known: np.ndarray


@dataclass(frozen=True)
class ImputationModel:
    """Every array has a value for each row, in the data's order."""

    incomplete: Mapping[str, Incomplete]
    predictors: Predictors
    exposure: Response
    #: What has a model in each arm: the outcomes that are no times, and each way in which a `follow_up` can end.
    outcomes: Sequence[Observed]
    follow_up: FollowUp | None
    endings: Sequence[np.ndarray]
    clusters: np.ndarray | None

    @property
    def arms(self) -> np.ndarray:
        return self.exposure.data if self.exposure.is_categorical else np.zeros(len(self.exposure.data), dtype=np.intp)


def donors_within(model: ImputationModel, rows: np.ndarray, rng: Generator) -> dict[str, np.ndarray]:
    """For each incomplete column, the row whose value each of these `rows` takes: itself, where it has one."""
    chain = _Chain(model, rows, rng)
    order = sorted(
        chain.missing,
        key=lambda name: (not model.incomplete[name].by_likelihood, not model.incomplete[name].is_outcome),
    )
    by_likelihood = [name for name in order if model.incomplete[name].by_likelihood]
    sweeps = SWEEPS if len(order) > 1 or by_likelihood else 1
    for sweep in range(sweeps):
        models = list(chain.likelihoods()) if sweep and by_likelihood else None
        for name in order:
            if models is not None and name in by_likelihood:
                chain.draw_by_likelihood(name, models)
            else:
                chain.draw_by_regression(name, is_last=sweep == sweeps - 1)
    return chain.donors


class _Chain:
    """One imputation of some `rows`. Other row numbers here are places among those, but for the values of `donors`."""

    def __init__(self, model: ImputationModel, rows: np.ndarray, rng: Generator) -> None:
        self.model, self.rows, self.rng, self.predictors = model, rows, rng, model.predictors
        self.arms = [np.flatnonzero(model.arms[rows] == arm) for arm in np.unique(model.arms[rows])]
        self.donors = {name: rows.copy() for name in model.incomplete}
        gaps = {name: column.gaps[rows] for name, column in model.incomplete.items()}
        self.missing = {name: np.flatnonzero(own) for name, own in gaps.items() if own.any()}
        self.reading = {name: self.predictors.reading(name) for name in self.missing}
        for name, missing in self.missing.items():
            self.donors[name][missing] = rng.choice(rows[~gaps[name]], len(missing))
        self.x = np.nan_to_num(
            self.predictors.at(range(len(self.predictors.columns)), rows, self.donors), posinf=0, neginf=0
        )

    def _terms_with(self, name: str, rows: np.ndarray, donors: np.ndarray) -> np.ndarray:
        """The predictors that read a column, in some `rows`, if it had the values of these `donors`."""
        places = np.flatnonzero(self.reading[name]).tolist()
        read = {other for place in places for other in self.predictors.columns[place].reads if other in self.donors}
        return self.predictors.at(
            places, self.rows[rows], {other: self.donors[other][rows] for other in read} | {name: donors}
        )

    def _fill(self, name: str, rows: np.ndarray, donors: np.ndarray) -> None:
        self.donors[name][rows] = donors
        self.x[np.ix_(self.reading[name], rows)] = np.nan_to_num(
            self._terms_with(name, rows, donors), posinf=0, neginf=0
        )

    def _of_clusters(self, x: np.ndarray, rows: np.ndarray, known: np.ndarray, response: Response) -> np.ndarray:
        """Further predictors of a `response` that is `known` in some of these `rows`; none without clusters."""
        if self.model.clusters is None:
            return x[:0]
        return cluster_predictors(x, known, response.as_numbers, self.model.clusters[self.rows[rows]], self.rng)

    def draw_by_regression(self, name: str, is_last: bool) -> None:
        column = self.model.incomplete[name]
        used = ~self.reading[name] & ((self.predictors.reveals != "outcome") | (not column.is_outcome))
        x = self.x[used]
        if column.is_outcome and is_last and len(self.arms) > 1:
            x = np.vstack([x, self._inverse_scores()])
        for arm in self.arms:
            gaps = column.gaps[self.rows[arm]]
            if gaps.any():
                known, missing = np.flatnonzero(~gaps), np.flatnonzero(gaps)
                response, own = column.response.take(self.rows[arm[known]]), x.take(arm, axis=1)
                if len(further := self._of_clusters(own, arm, known, response)):
                    own = np.vstack([own, further])
                chosen = sampler(Regression(own.take(known, axis=1)), response, self.rng)(own.take(missing, axis=1), 1)[
                    0
                ]
                self._fill(name, arm[missing], self.rows[arm[known[chosen]]])

    def _inverse_scores(self) -> np.ndarray:
        """1 over each row's chance of its own arm, standardised.

        As a predictor it makes the weighted mean of the imputed outcomes right, where their linear model is not.
        """
        codes, model = self.model.exposure.take(self.rows).data, Regression(self.x[self.predictors.reveals == ""])
        chances = softmax((model.categorical(codes, len(self.arms), None) @ model.x)[None])[0]
        weights = 1 / chances[codes, np.arange(len(codes))]
        return weights / weights.mean()

    def draw_by_likelihood(self, name: str, models: Sequence[Likelihood]) -> None:
        """Each row keeps its value or takes a candidate's, in proportion to their likelihoods under the `models`."""
        everyone, changing, pool = np.arange(len(self.rows)), self.reading[name], self.donors[name].copy()
        response, others = (
            self.model.incomplete[name].response.take(pool),
            self.x[(self.predictors.reveals == "") & ~changing],
        )
        others = np.vstack([others, self._of_clusters(others, everyone, everyone, response)])
        propose = proposer(Regression(others.copy()), response, self.rng)
        for rows in np.array_split(self.missing[name], len(self.missing[name]) // ROWS_AT_A_TIME + 1):
            proposed, logarithms = propose(others[:, rows], rows, CANDIDATES)
            candidates, x = pool[proposed], self.x[:, rows]
            terms = self._terms_with(name, np.tile(rows, len(candidates)), candidates.ravel())
            changes = terms.reshape(len(terms), *candidates.shape).swapaxes(0, 1) - x[changing]
            logarithms += sum(model.of_candidates(rows, x, changing, changes) for model in models)
            logarithms[~np.isfinite(changes).all(axis=1) | np.isnan(logarithms)] = -np.inf
            best = (logarithms + self.rng.gumbel(size=candidates.shape)).argmax(axis=0)
            self._fill(name, rows, candidates[best, np.arange(len(rows))])

    def likelihoods(self) -> Iterator[Likelihood]:
        """The exposure's given the covariates and, in each arm, those of the outcome."""
        model, rng, x, reveals = self.model, self.rng, self.x, self.predictors.reveals

        def of_these_rows(response: Response) -> Response:
            return response._replace(data=response.data[self.rows])

        yield from of_response(x, reveals == "", np.arange(len(self.rows)), of_these_rows(model.exposure), rng)
        for arm in self.arms:
            for response, known in model.outcomes:
                yield from of_response(
                    x, reveals != "outcome", arm[known[self.rows[arm]]], of_these_rows(response), rng
                )
            if model.follow_up is not None:
                follow_up = model.follow_up.take(self.rows[arm])
                for fails in model.endings:
                    yield from of_times(x, reveals != "outcome", arm, follow_up, fails[self.rows[arm]], rng)
