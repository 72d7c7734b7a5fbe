"""One simulated world with a known truth, in which the models below are right and ignoring any feature gives bias.

People live in sites, and sites in regions. `x`, its square, its slope in each subgroup `g`, `v` and the region confound
every exposure, and `v` and `g` modify its effect. A person's luck is shared in part with their site, and depends on an
unrecorded trait by which they may be sampled. Luck sets only the quantile of each outcome, so its model stays exact.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit, ndtr, softmax

import psformula as psf

TERMS = "x * g + I(x^2) + v + ifelse(region <= 4, 1, 0)"
SITES, REGIONS, HORIZON, END = 400, 8, 3.0, 5.0
#: The exposures that are compared, the reference first.
POINTS = {"binary": [0, 1], "multi": ["a", "b", "c"], "dose": [-0.5, 0.5], "history": [(0, 0), (1, 1)]}
TIMES = ("risk", "time", "hazard")
MATCHERS = {
    "pairs": psf.Matching(replace=False, caliper=0.2),
    "optimal": psf.Matching(method="optimal"),
    "full": psf.Matching(method="full"),
    "nearest": psf.Matching(),
}


@dataclass(frozen=True)
class Call:
    """One choice of each feature. The values that each can take are in `crossing_study.FEATURES`."""

    exposure: str = "binary"
    outcome: str = "numeric"
    estimand: str = "ATE"
    scale: str = "difference"
    weights: bool = False
    units: str = "rows"
    subgroups: bool = False
    missing: str = "none"
    follow_up: str = "complete"
    competing: bool = False
    scores: str = "fitted"
    route: str = "formulas"
    trim: bool = False

    def __str__(self):
        return ", ".join(f"{k}={v}" for k, v in vars(self).items() if v != getattr(Call, k)) or "the plain call"


@dataclass
class World:
    """The data for a `call`. `rows` is what the analyst gets, and `full` has every value."""

    call: Call
    seed: int
    n: int = 20_000
    rng: np.random.Generator = field(init=False)

    def __post_init__(self):
        self.rng = np.random.default_rng(self.seed)
        call, entry = self.call, self.call.follow_up == "entry"
        people = self._with_exposure(self._people(int(self.n * (1 + call.weights) * (1.3 if entry else 1))))
        people = self._with_outcome(people)
        if call.weights:
            chance = 0.15 + 0.7 * expit(2 * people["trait"])
            people = people.assign(w=1 / chance)[self.rng.random(len(people)) < chance]
        self.full = (people[people["stop"] > people["start"]] if entry else people).reset_index(drop=True)
        self.rows = self._with_gaps(self.full.drop(columns=["trait", "luck"]))

    def _people(self, n):
        rng, site = self.rng, self.rng.integers(SITES, size=n)
        v = rng.uniform(-1.7, 1.7, n)
        columns = {"x": 0.3 * v + rng.uniform(-1.5, 1.5, n), "v": v, "g": rng.choice(["f", "m"], n), "site": site}
        extra = {"region": 1 + site % REGIONS, "trait": rng.normal(size=n), "idle": rng.normal(size=n), "w": 1.0}
        return pd.DataFrame(columns | extra)

    @staticmethod
    def confounding(d):
        return d["x"] * np.where(d["g"] == "m", 0.7, 0.2) + 0.3 * (d["x"] ** 2 - 1) + 0.5 * (d["region"] <= 4) - 0.25

    def chances(self, d):
        """Of each level, of shape (levels, rows)."""
        lean = self.confounding(d) + 0.3 * d["v"]
        log_odds = [0.9 * lean - 0.8] if self.call.exposure == "binary" else [0.7 * lean - 0.7, -0.5 * lean - 0.2]
        return softmax(np.array([0 * lean, *log_odds]), axis=0)

    def _with_exposure(self, d):
        rng, n, kind = self.rng, len(d), self.call.exposure
        if kind == "dose":
            expected = 0.4 * self.confounding(d) + 0.1 * d["v"]
            return d.assign(p=expected, z=(z := rng.normal(expected)), amount=z, side=np.sign(z))
        if kind == "history":
            first = rng.binomial(1, expit(0.6 * self.confounding(d)))
            later = rng.normal(-0.6 * first)
            second = rng.binomial(1, expit(0.6 * later + 0.5 * first))
            return d.assign(a1=first, later=later, a2=second, amount=(first + second) / 2, side=2 * second - 1)
        chances = self.chances(d)
        codes = (np.cumsum(chances, axis=0)[:-1] < rng.random(n)).sum(axis=0)
        supplied = {f"p_{level}": chance for level, chance in zip(POINTS[kind], chances, strict=True)}
        return d.assign(z=np.array(POINTS[kind])[codes], amount=codes, side=np.where(codes, 1, -1), **supplied)

    def predictor(self, d, amount):
        """The outcome's linear predictor, at so much exposure. Only the hazard ratio has no effect to find."""
        varies = self.call.exposure in ("binary", "multi")
        effect = 0.5 + varies * (0.45 * d["v"] + 0.3 * (d["g"] == "m"))
        baseline = self.confounding(d) + 0.4 * d["v"] + 0.6 * d.get("later", 0)
        return baseline + effect * amount * (self.call.outcome != "hazard")

    def hazards(self, d, amount):
        """Of the event and of the competing event."""
        return 0.15 * np.exp(self.predictor(d, amount)), 0.1 * np.exp(-0.4 * d["v"]) * self.call.competing

    def mean(self, d, amount):
        """The outcome's expectation for each person, at so much exposure."""
        outcome, index = self.call.outcome, self.predictor(d, amount)
        if outcome not in TIMES:
            return {"numeric": 4 + index, "binary": expit(index - 0.5)}.get(outcome, np.exp(0.6 * index))
        own, other = self.hazards(d, amount)
        rate = own + other
        time_free = -np.expm1(-rate * HORIZON) / rate
        if outcome == "risk":
            return own * time_free
        return own / rate * (HORIZON - time_free) if self.call.competing else time_free

    def _with_outcome(self, d):
        rng, n, call = self.rng, len(d), self.call
        shared = (
            rng.normal(size=(SITES, 2))[d["site"], 1 * (d["side"] > 0)] if call.units != "rows" else rng.normal(size=n)
        )
        d = d.assign(luck=0.4 * shared + 0.4 * d["trait"] * d["side"] + np.sqrt(0.68) * rng.normal(size=n))
        if call.outcome in TIMES:
            return self._followed(d)
        mean, quantile, years = (
            self.mean(d, d["amount"]),
            ndtr(d["luck"]),
            np.exp(rng.uniform(-1, 1, n) + 0.3 * d["amount"]),
        )
        values = {
            "numeric": lambda: mean + d["luck"],
            "binary": lambda: 1 * (quantile > 1 - mean),
            "count": lambda: stats.poisson.ppf(quantile, mean),
            "rate": lambda: stats.poisson.ppf(quantile, mean * years),
        }
        return d.assign(y=values[call.outcome](), years=years)

    def _followed(self, d):
        rng, n, kind, (own, other) = self.rng, len(d), self.call.follow_up, self.hazards(d, d["amount"])
        event, rival = -np.log(ndtr(d["luck"])) / own, rng.exponential(size=n) / (other + 1e-300)
        rate = 0.16 * np.exp(np.where(d["side"] > 0, 1.1, -0.3) * (self.confounding(d) + 0.4 * d["v"]))
        dropout = rng.exponential(1 / rate) if kind in ("dropout", "named", "unmodelled") else np.inf
        start = rng.uniform(0, 2.5, n) * (rng.random(n) < np.where(d["side"] > 0, 0.8, 0.1)) * (kind == "entry")
        end = rng.uniform(1, END, n) if kind == "named" else END
        stop = np.min(np.broadcast_arrays(event, rival, dropout, end), axis=0)
        return d.assign(start=start, stop=stop, status=(stop == event) + 2 * (stop == rival), lost=stop == dropout)

    def _with_gaps(self, d):
        """Whether a value is missing depends on what is seen, and on what modifies the effect."""
        kind, by_v = self.call.missing, -1.1 + d["v"]
        bad = d["status"] == 1 if self.call.outcome in TIMES else d["y"] > d["y"].median()
        chances = {
            "covariate": ("x", by_v + 0.7 * bad * d["side"]),
            "outcome": ("y", by_v + 0.4 * d["x"] * d["side"]),
            "censoring": ("y", by_v + 0.4 * d["x"] * d["side"]),
            "indicator": ("idle", by_v),
            "dropped": ("x", by_v),
        }
        if kind not in chances:
            return d
        if self.call.exposure == "history" and kind == "censoring":
            return d.assign(y=d["y"].mask(self.rng.random(len(d)) < expit(by_v + 0.5 * d["later"] * d["side"])))
        name, log_odds = chances[kind]
        return d.assign(**{name: d[name].mask(self.rng.random(len(d)) < expit(log_odds))})

    def analyse(self, told=None):
        """The result of the call or, to see what ignoring a feature costs, of the one that it is `told`."""
        call, self.matched = told or self.call, None
        score, design, outcome, options = *self._design(call), *self._question(call)
        estimate = psf.apo if call.scale == "means" else psf.ate
        if call.route == "formulas":
            return estimate(score, outcome, self.rows, seed=1, **design, **options)
        seeded = {"seed": 1} if "learners" in design or isinstance(design.get("missing"), psf.Impute) else {}
        fitted = psf.propensity(score, self.rows, **design, **seeded)
        if call.route in MATCHERS:
            fitted = self.matched = fitted.match(MATCHERS[call.route])
        return estimate(fitted, outcome, **options)

    def _design(self, call):
        from sklearn.linear_model import LinearRegression, LogisticRegression

        terms, kind = TERMS + " + idle" * (self.call.missing == "indicator"), call.exposure
        score = [f"a1 ~ {terms}", f"a2 ~ a1 + later + {terms}"] if kind == "history" else f"z ~ {terms}"
        regression = (
            (LogisticRegression(C=100) if call.outcome == "binary" else LinearRegression())
            if call.outcome != "count"
            else None
        )
        choices = [
            (call.estimand != "ATE", {"estimand": call.estimand}),
            (call.estimand == "ATT" and kind == "multi", {"focal": "b"}),
            (call.weights, {"weights": "w"}),
            (call.units != "rows", {"cluster": "site"}),
            (call.units == "survey", {"survey_strata": "region"}),
            (call.subgroups, {"by": "g"}),
            (call.missing in ("covariate", "outcome"), {"missing": psf.Impute(4)}),
            (call.missing == "indicator", {"missing": "indicator"}),
            (call.scores == "supplied", {"scores": "p" if kind == "dose" else {k: f"p_{k}" for k in POINTS[kind]}}),
            (call.scores == "learned", {"learners": psf.Learners(LogisticRegression(C=100), regression)}),
            (call.trim, {"trim": (0.15, 0.85)}),
        ]
        return score, {name: value for holds, options in choices if holds for name, value in options.items()}

    def _question(self, call):
        right = {"history": "a1 * a2"}.get(call.exposure, "z")
        surv = "Surv(start, stop, status)" if call.follow_up == "entry" else "Surv(stop, status)"
        outcome = f"{surv if call.outcome in TIMES else 'y'} ~ {right}" + " + offset(log(years))" * (
            call.outcome == "rate"
        )
        seen = {"dose": "~ v + x:sign(z)", "history": "~ a1"}.get(call.exposure, "~ z")
        choices = [
            (call.scale == "ratio" and call.outcome != "hazard", {"scale": "ratio"}),
            (call.exposure == "dose", {"at": POINTS["dose"]}),
            (call.outcome == "count", {"family": "poisson"}),
            (call.outcome in ("risk", "time"), {"times": HORIZON}),
            (call.outcome == "time", {"measure": "time_lost" if call.competing else "rmst"}),
            (call.competing, {"event": 1}),
            (call.missing == "censoring", {"censoring": seen}),
            (call.follow_up == "dropout", {"censoring": "~ z"}),
            (call.follow_up == "named", {"censoring": "lost ~ z"}),
        ]
        return outcome, {name: value for holds, options in choices if holds for name, value in options.items()}

    @cached_property
    def _potential_means(self):
        """For each exposure that is compared, every person's expected outcome; for a rate, events and time."""
        d, kind, found = self.full, self.call.exposure, {}
        for code, point in enumerate(POINTS[kind]):
            amount = point if kind == "dose" else code
            if kind == "history":  # The later covariate is that which the first exposure would have led to.
                nodes, shares = np.polynomial.hermite_e.hermegauss(9)
                means = [self.mean(d.assign(later=node - 0.6 * code), amount) for node in nodes]
                found[point] = shares @ np.array(means) / shares.sum()
            else:
                found[point] = np.asarray(self.mean(d, amount))
        return found

    def truth(self, row, result):
        """What one line of the result's `tidy()` should estimate: the effect among the people whom it names."""
        if self.call.outcome == "hazard":
            return 1.0
        d, estimand = self.full, row["estimand"]
        weights = d["w"].to_numpy() * (d["g"] == row.get("g", d["g"])) * self._share_in(result.scores.index)
        if estimand.startswith("ATO"):
            weights = weights / (1 / self.chances(d)).sum(axis=0)
        elif not estimand.startswith("ATE"):
            weights = weights * (d["amount"] == estimand.startswith("ATT"))
        if "restricted" in estimand:
            kept = result.matches().weights
            weights = weights * self._share_in(kept.index[kept > 0])
        mean = np.average(self._potential_means[row["level"]], weights=weights)
        if self.call.scale == "means":
            return mean
        reference = np.average(self._potential_means[row["reference"]], weights=weights)
        return mean / reference if self.call.scale == "ratio" else mean - reference

    def _share_in(self, index):
        """How often each person is in an index, which under imputation lists the rows of every completed data set."""
        return np.bincount(index.get_level_values(-1), minlength=len(self.full))

    def ignoring(self, **features):
        """The call, without some of its features."""
        return replace(self.call, **features)
