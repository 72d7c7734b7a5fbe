"""Generators for the coverage study, each with its true effects."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

EXPOSURE_SLOPES = np.array([0.5, -0.4, 0.3, 0.0])
OUTCOME_SLOPES = np.array([1.0, 0.5, 0.5, 1.0])


def frame(x, **columns):
    return pd.DataFrame({**{f"x{k + 1}": column for k, column in enumerate(x.T)}, **columns})


@dataclass(frozen=True)
class Binary:
    """Normal covariates and a logistic exposure, whose log odds have an SD of 0.71 times `strength`."""

    strength: float = 1.0
    outcome: str = "constant"
    covariates: int = 4
    intercept: float = -0.4

    @property
    def formula(self):
        return "z ~ " + " + ".join(f"x{k + 1}" for k in range(self.covariates))

    def population(self, n, rng):
        """The covariates, the score and both mean potential outcomes."""
        x = rng.standard_normal((n, self.covariates))
        repeats = self.covariates // 4
        exposure, risk = (x @ np.tile(s, repeats) / np.sqrt(repeats) for s in (EXPOSURE_SLOPES, OUTCOME_SLOPES))
        if self.outcome == "rare":
            means = expit(-3.2 + 0.5 * risk), expit(-2.7 + 0.5 * risk)
        else:
            means = risk, risk + 1 + (x[:, 0] if self.outcome == "varying" else 0)
        return x, expit(self.intercept + self.strength * exposure), means

    def __call__(self, n, rng):
        x, score, means = self.population(n, rng)
        z = rng.binomial(1, score)
        mean = np.where(z, means[1], means[0])
        return frame(x, z=z, y=rng.binomial(1, mean) if self.outcome == "rare" else rng.normal(mean))


@cache
def true_effects(design):
    _, score, (untreated, treated) = design.population(2_000_000, np.random.default_rng(0))
    tilts = {"ATE": None, "ATT": score, "ATO": score * (1 - score)}
    return {name: float(np.average(treated - untreated, weights=tilt)) for name, tilt in tilts.items()}


def three_levels(n, rng, strength=1):
    """Levels b and c add 1 and 2."""
    x = rng.standard_normal((n, 4))
    log_odds = np.outer(x @ EXPOSURE_SLOPES, [0, 0.7, -0.5]) + np.outer(x[:, 3], [0, 0, 0.3])
    z = (strength * log_odds + rng.gumbel(size=(n, 3))).argmax(axis=1)
    return frame(x, z=np.array(["a", "b", "c"])[z], y=rng.normal(x @ OUTCOME_SLOPES + z))


def awkward(n, rng, outcome, strength=1):
    """Covariates that are not normal, and an outcome that is not linear in them. The exposure adds 1."""
    x = np.column_stack([rng.normal(size=n), rng.uniform(-2, 2, n), rng.gamma(9, 1 / 3, n) - 3, rng.random(n) < 0.3])
    z = rng.binomial(1, expit(strength * x @ [0.6, -0.4, 0.5, 0.6] - 0.6))
    if outcome == "curved":
        untreated = rng.normal(3 * x[:, 0] + x[:, 2] ** 2 + 2 * np.sin(x[:, 1]) + 2 * x[:, 0] * x[:, 3])
    else:
        untreated = rng.lognormal(x @ [0.3, 0.1, 0.2, 0.3], 0.6)
    return frame(x, z=z, y=untreated + z)


@dataclass(frozen=True)
class Dose:
    """Each unit adds 1. The covariates explain the share `explained` of the dose's variance."""

    explained: float

    def __call__(self, n, rng):
        x = rng.standard_normal((n, 4))
        index = x @ EXPOSURE_SLOPES / np.linalg.norm(EXPOSURE_SLOPES)
        z = rng.normal(np.sqrt(self.explained) * index, np.sqrt(1 - self.explained))
        return frame(x, z=z, y=rng.normal(x @ OUTCOME_SLOPES + z))


def to_match(n, rng, sites=0, sampled=False):
    """A quarter are treated, and the effect is 1. Rows may come from `sites`, or be `sampled` unequally by arm."""
    size = 6 * n if sampled else n
    x1, x2 = rng.normal(size=(2, size))
    site = rng.integers(max(sites, 1), size=size)
    habit, level, slope = rng.normal(size=(3, max(sites, 1)))[:, site] * bool(sites)
    z = rng.binomial(1, expit(0.5 * x1 + 0.4 * x2 + 0.4 * habit - 1.3))
    y = rng.normal(z * (1 + 0.3 * slope) + x1 + 0.5 * x2 + 0.3 * x1**2 + 0.5 * level)
    data = pd.DataFrame({"x1": x1, "x2": x2, "z": z, "y": y, "site": site})
    if not sampled:
        return data
    chance = 0.05 + 0.25 * expit(x2 + 0.5 * x1 * z)
    return data.assign(w=1 / chance)[rng.random(size) < chance]


def thresholds(n, rng):
    """Both models have interactions and steps, among ten covariates, and overlap is good. The effect is 1."""
    x = rng.normal(size=(10, n))
    z = rng.binomial(
        1, expit(0.8 * (x[0] > 0) * (x[1] > 0) + 0.25 * x[2] * x[3].clip(-2, 2) - 0.6 * (np.abs(x[4]) > 1))
    )
    y = rng.normal(z * (1 + 0.5 * x[5]) + 2 * (x[0] > 0) * (x[1] > 0) + x[2] * x[3] - 1.5 * (np.abs(x[4]) > 1) + x[6])
    return pd.DataFrame({f"x{k + 1}": column for k, column in enumerate(x)} | {"z": z, "y": y})


@dataclass(frozen=True)
class Feedback:
    """Each treatment lowers the next `l`, which raises both the next treatment and the outcome."""

    times: int = 3
    binary: bool = False
    dropout: bool = False
    strength: float = 0.5

    def __call__(self, n, rng, history=None):
        columns, state, treated, total, present = {}, 0, 0, 0, np.ones(n, dtype=bool)
        for time in range(1, self.times + 1):
            state = rng.normal(0.5 * state - 0.6 * treated, 1, n)
            chance = expit(self.strength * state + 0.6 * treated - 0.2)
            treated = rng.binomial(1, chance) if history is None else np.full(n, history)
            total = total + 0.5 * state - 0.3 * treated
            columns |= {f"l{time}": np.where(present, state, np.nan), f"a{time}": np.where(present, treated, np.nan)}
            present = present & (rng.random(n) < expit(2.5 - 0.6 * state + 0.3 * treated) if self.dropout else True)
        y = rng.binomial(1, expit(0.6 * total)) if self.binary else rng.normal(total)
        return pd.DataFrame(columns | {"y": np.where(present, y, np.nan)})

    @property
    def scores(self):
        return ["a1 ~ l1", *(f"a{time} ~ l{time} + a{time - 1}" for time in range(2, self.times + 1))]

    def truth(self):
        """Of always against never, from two million people under each."""
        complete = replace(self, dropout=False)
        always, never = (complete(2_000_000, np.random.default_rng(0), history)["y"].mean() for history in (1, 0))
        return always - never


def few_controls(n, rng):
    """Of the 30% who are treated, those with high scores outnumber the controls like them. The effect is 1."""
    x = rng.standard_normal((n, 2))
    z = rng.binomial(1, expit(0.7 * x[:, 0] + 0.4 * x[:, 1] - 1))
    return frame(x, z=z, y=rng.normal(z + x[:, 0] + 0.5 * x[:, 1]))


def varying_in_few(n, rng):
    """Forty sites, of which four have any exposed rows. Each has its own effect, around 1."""
    site, x = np.arange(n) % 40, rng.standard_normal((n, 2))
    baseline, effect = rng.standard_normal((2, 40))[:, site]
    z = rng.binomial(1, 0.5 * (site < 4))
    return frame(x, site=site, z=z, y=rng.normal(x.sum(axis=1) + baseline + (1 + 0.5 * effect) * z))


def clustered_with_gaps(n, rng):
    data = clustered(n, rng)
    return data.assign(y=data["y"].mask(rng.random(n) < expit(0.5 * data["x1"] - 1)))


def squared_with_gaps(n, rng):
    """The square of x1 confounds, and x1 is missing more often where the outcome is high. The effect is 1."""
    x = rng.standard_normal((n, 2))
    z = rng.binomial(1, expit(0.3 * x[:, 0] + 0.2 * x[:, 0] ** 2 - 0.3))
    y = rng.normal(z + x.sum(axis=1) + 0.5 * x[:, 0] ** 2)
    data = frame(x, z=z, y=y)
    return data.assign(x1=data["x1"].mask(rng.random(n) < expit(0.3 * y - 1.3)))


def no_effect(n, rng, late=False):
    """The study ends at random, and treated people at high risk drop out; or else the treated often enter `late`."""
    x = rng.standard_normal((n, 2))
    z = rng.binomial(1, expit(0.5 * x[:, 0] - 0.4 * x[:, 1]))
    event = rng.exponential(1 / FollowUp.hazard(x, 0))
    start = late * rng.uniform(0, 1, n) * (rng.random(n) < 0.1 + 0.6 * z)
    dropout = np.inf if late else rng.exponential(np.exp(-0.7 * x[:, 0] * z) / 0.3)
    time = np.minimum(np.minimum(event, dropout), start + rng.uniform(0.7, 2, n))
    return frame(x, z=z, start=start, time=time, status=1 * (time == event), lost=time == dropout)[event > start]


def clustered(n, rng, size=20):
    """Sites of one `size`, each with its own baseline and its own effect, around a mean effect of 1."""
    site, x = np.arange(n) // size, rng.standard_normal((n, 2))
    baseline, effect = rng.standard_normal((2, site[-1] + 1))[:, site]
    z = rng.binomial(1, expit(x @ EXPOSURE_SLOPES[:2]))
    return frame(x, site=site, z=z, y=rng.normal(x.sum(axis=1) + baseline + (1 + effect) * z))


def exposed_clusters(n, rng, exposed=3, uneven=False, event=False):
    """Sixty sites, of which a few are exposed as a whole. The exposure adds 1, or 0.1 to a risk."""
    shares = rng.dirichlet(np.full(60, 3.0)) if uneven else np.full(60, 1 / 60)
    site = np.concatenate([np.repeat(np.arange(60), 3), rng.choice(60, n - 180, p=shares)])
    x, z, level = rng.standard_normal((n, 2)), 1 * (site < exposed), 0.5 * rng.standard_normal(60)[site]
    y = rng.random(n) < 0.1 * z + 0.8 * expit(x[:, 0] / 2 + level - 1) if event else rng.normal(z + x[:, 0] + level)
    return frame(x, site=site, z=z, y=y * 1.0)


@dataclass(frozen=True)
class Revenue:
    """About 96% zeros, and lognormal amounts; 5% are exposed. The exposure multiplies the `chance` and the `amount`."""

    chance: float = 1.0
    amount: float = 1.0
    spread: float = 1.3

    def __call__(self, n, rng):
        x = rng.standard_normal((n, 2))
        z = rng.binomial(1, expit(-3.1 + 0.5 * x[:, 0]))
        buys = rng.random(n) < np.exp(-3.5 + 0.5 * x[:, 0]) * self.chance**z
        return frame(x, z=z, y=buys * rng.lognormal(3, self.spread, n) * self.amount**z)

    def truth(self, scale):
        untreated, ratio = np.exp(-3.5 + 0.5**2 / 2 + 3 + self.spread**2 / 2), self.chance * self.amount
        return ratio if scale == "ratio" else untreated * (ratio - 1)


def rare_event(n, rng, risk=0.015, ratio=1.0):
    """A fifth are exposed, which multiplies a mean `risk` by `ratio`. As a rate, it is for each of `years`."""
    x, years = rng.standard_normal((n, 2)), rng.uniform(0.5, 1.5, n)
    z = rng.binomial(1, expit(-1.4 + 0.3 * x[:, 0]))
    chance = risk * ratio**z * np.exp(0.3 * x[:, 0] - 0.3**2 / 2)
    return frame(x, z=z, y=1 * (rng.random(n) < chance), years=years, events=rng.poisson(years * chance))


def odd_dose(n, rng, shape, covariates=2):
    """A dose that is not normal around its mean. Each unit adds 0.5."""
    x = rng.standard_normal((n, covariates))
    z = {
        "count": lambda: rng.poisson(np.exp(0.8 + 0.25 * x[:, 0])),
        "large count": lambda: rng.poisson(np.exp(3 + 0.06 * x[:, 0])),
        "skewed": lambda: rng.lognormal(0.15 * x[:, 0], 0.5),
        "heavy-tailed": lambda: 0.3 * x[:, 0] + rng.standard_t(6, n),
        "uniform": lambda: 0.3 * x[:, 0] + rng.uniform(-2, 2, n),
    }[shape]()
    return frame(x, z=z * 1.0, y=rng.normal(0.5 * z + 3 * x[:, 0]))


@dataclass(frozen=True)
class FollowUp:
    """Exponential times to the event and to censoring, both of which depend on the covariates and the exposure.

    With `periods`, times are rounded up to so many steps over the horizon, which is 1. A `competing` event may come.
    If the study `ends`, censoring is instead uniform up to that time.
    """

    periods: int | None = None
    competing: float = 0.0
    ends: float | None = None

    @staticmethod
    def hazard(x, z):
        return 0.6 * np.exp(0.5 * x[:, 0] + 0.4 * x[:, 1] - 0.4 * z)

    def rounded(self, times):
        return times if self.periods is None else np.ceil(times * self.periods) / self.periods

    def __call__(self, n, rng):
        x = rng.standard_normal((n, 2))
        z = rng.binomial(1, expit(0.5 * x[:, 0] - 0.4 * x[:, 1]))
        rate = self.hazard(x, z) + self.competing
        time, cause = self.rounded(rng.exponential(1 / rate)), 1 + (rng.random(n) < self.competing / rate)
        censored = np.minimum(self.rounded(rng.exponential(np.exp(-0.5 * x[:, 0] - 0.3 * z) / 0.4)), 2)
        if self.ends:
            censored = rng.uniform(0, self.ends, n)
        return frame(x, z=z, time=np.minimum(time, censored), status=cause * (time <= censored))

    def truth(self, measure):
        x, means = np.random.default_rng(0).standard_normal((2_000_000, 2)), []
        for z in (0, 1):
            hazard = self.hazard(x, z)
            rate = hazard + self.competing
            risk = hazard / rate * -np.expm1(-rate)
            width = rate if self.periods is None else self.periods * -np.expm1(-rate / self.periods)
            means.append(np.mean(risk if measure == "risk" else -np.expm1(-rate) / width))
        return means[1] - means[0]


def marginal_hazards(n, rng, periods=None):
    """The hazards of the whole population are proportional, with a ratio of 0.7. Censoring is at random."""
    x = rng.standard_normal((n, 2))
    z = rng.binomial(1, expit(0.5 * x[:, 0] - 0.4 * x[:, 1]))
    frailty = 0.5 * x[:, 0] + 0.3 * x[:, 1] + np.sqrt(1 - 0.5**2 - 0.3**2) * rng.standard_normal(n)
    time, censored = -np.log(ndtr(frailty)) / (0.6 * 0.7**z), rng.uniform(0.5, 3, n)
    if periods:
        time, censored = np.ceil(time * periods) / periods, np.ceil(censored * periods) / periods
    return frame(x, z=z, time=np.minimum(time, censored), status=1 * (time <= censored))


def with_gaps(n, rng, where="both", binary=False):
    """A numeric and an unordered confounder, missing at random given the outcome, the exposure and x2.

    If `where` is "outcome", that is missing instead, given the covariates. The effect is 1, or 0 if `binary`.
    """
    x, group = rng.standard_normal((n, 2)), rng.integers(3, size=n)
    x[:, 0] += 0.4 * x[:, 1]
    shift = np.array([0, 1, -0.5])[group]
    z = rng.binomial(1, expit(0.4 * x[:, 0] - 0.3 * x[:, 1] + 0.6 * shift))
    y = x[:, 0] + 0.5 * x[:, 1] + shift + rng.standard_normal(n)
    y = 1 * (y > 0.5) if binary else y + z
    data = frame(x, z=z, y=y, g=np.array(["a", "b", "c"])[group])
    if where == "outcome":
        return data.assign(y=data["y"].mask(rng.random(n) < expit(-1.3 + 0.6 * x[:, 0] + 0.5 * z)))
    standard = (y - y.mean()) / y.std()
    for name, sign in (("x1", 1), ("g", -1)):
        if where in ("both", name):
            data[name] = data[name].mask(rng.random(n) < expit(-1.3 + 0.7 * sign * standard + 0.4 * z - 0.3 * x[:, 1]))
    return data


def survey(n, rng, intercept=0.0):
    """Two clusters from each of 15 strata, which differ in their outcomes and in their sampling weights."""
    cluster = rng.integers(30, size=n)
    stratum, x = cluster // 2, rng.standard_normal((n, 2))
    z = rng.binomial(1, expit(intercept + 0.5 * x[:, 0] + 0.3 * rng.standard_normal(30)[cluster]))
    effect = 1 + 0.3 * rng.standard_normal(30)[cluster]
    y = effect * z + x[:, 0] + np.sin(stratum) + 0.4 * rng.standard_normal(30)[cluster] + rng.standard_normal(n)
    return frame(
        x, z=z, y=y, stratum=stratum, psu=cluster % 2, unit=cluster, w=(1 + stratum % 3) * rng.uniform(0.7, 1.3, n)
    )


def skewed_covariate(n, rng):
    """A skewed covariate makes nearly all of the outcome, in both arms alike. The effect is 1."""
    x = np.column_stack([rng.lognormal(0, 1.2, n), rng.standard_normal(n)])
    z = rng.binomial(1, expit(0.5 * x[:, 1]))
    return frame(x, z=z, y=rng.normal(z + 3 * x[:, 0] + x[:, 1]))


def sampled_by_arm(n, rng):
    """The arms are sampled with chances that run opposite ways along the score. The ATT is 1."""
    x = rng.standard_normal((8 * n, 2))
    z = rng.binomial(1, expit(0.6 * x[:, 0] - 0.8))
    chance = 0.25 * expit(np.where(z, 1, -1) * x[:, 0])
    return frame(x, z=z, y=rng.normal(z + x.sum(axis=1)), w=1 / chance)[rng.random(8 * n) < chance]
