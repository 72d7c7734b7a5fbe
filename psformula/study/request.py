"""What the user asked for, checked as far as it can be without the data."""

import copy
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd

from psformula import limits
from psformula.errors import PsformulaError, is_number, listing, require, require_choice, require_whole
from psformula.models.families import FAMILIES, LINKS, Family, from_statsmodels
from psformula.study.learning.options import read_learners

Estimand = Literal["ATE", "ATT", "ATC", "ATO"]
Scale = Literal["difference", "ratio", "odds_ratio", "hazard_ratio"]
Measure = Literal["risk", "survival", "rmst", "time_lost"]
Link = Literal["logit", "probit", "cloglog"]
ExposureKind = Literal["binary", "multi", "continuous"]
Inference = Literal["auto", "sandwich", "jackknife", "bootstrap", "bayesian_bootstrap", "naive"]
Trim = tuple[float, float] | Literal["crump"]

ESTIMANDS, SCALES = get_args(Estimand), get_args(Scale)
DRAWS = 2000
#: The `scale` of a call to `ate` that gives none, until its outcome is known.
USUAL_SCALE = "usual"
#: The options that name a column.
ROLES = ("weights", "cluster", "survey_strata", "by")
#: The options that a design and its analyses share.
DESIGN = ("estimand", "link", "exposure", "reference", "focal", "scores", "learners", "trim", "missing", *ROLES)
_ESTIMANDS_ELSEWHERE = {
    **dict.fromkeys(("ATET", "TOT", "ETT"), '"ATT", as it is called here'),
    **dict.fromkeys(("ATU", "ATEU", "ATENT", "ATNT"), '"ATC", as it is called here'),
    **dict.fromkeys(("POMEANS", "POM", "APO"), "the same formulas to psf.apo()"),
    **dict.fromkeys(("OVERLAP", "OW"), '"ATO", as it is called here'),
    "CATE": 'by="column", for the effect in each group',
}

#: Where calls without a `seed` get one; `simulate` sets it so that a whole study follows from its seed.
SEED_SOURCE: ContextVar[np.random.Generator | None] = ContextVar("seed source", default=None)


@dataclass(frozen=True)
class Impute:
    """Multiple imputation by chained equations, for ``missing=``.

    Parameters
    ----------
    m : int
        How many completed data sets.
    auxiliary : list of str
        Further columns that help to predict the gaps, though no formula uses them.
    """

    m: int = 20
    auxiliary: Sequence[str] = ()

    def __post_init__(self) -> None:
        require_whole("m", self.m, 2)
        limits.IMPUTATIONS.check(self.m)
        names = [self.auxiliary] if isinstance(self.auxiliary, str) else self.auxiliary or ()
        valid = np.iterable(names) and all(isinstance(name, str) for name in names)
        require(valid, "auxiliary", self.auxiliary, "a list of column names")
        object.__setattr__(self, "auxiliary", tuple(names))


Missing = Literal["drop", "indicator", "impute"] | Impute


@dataclass(frozen=True, kw_only=True, eq=False)
class Request:
    """The arguments of `ate`, None where not given. `apo` has no `scale`, and `propensity` no `outcome`."""

    propensity: Any
    outcome: Any = None
    estimators: Any = None
    estimand: Any = None
    scale: Any = None
    family: Any = None
    event: Any = None
    times: Any = None
    measure: Any = None
    censoring: Any = None
    link: Any = None
    exposure: Any = None
    reference: Any = None
    focal: Any = None
    at: Any = None
    scores: Any = None
    learners: Any = None
    weights: Any = None
    cluster: Any = None
    survey_strata: Any = None
    by: Any = None
    missing: Any = None
    trim: Any = None
    labels: Any = None
    inference: Any = "auto"
    draws: Any = None
    seed: Any = 0
    conf_level: Any = 0.95
    n_jobs: Any = None
    #: Whether its design is a matched sample.
    matched: bool = False

    @classmethod
    def checked(cls, **arguments: Any) -> "Request":
        request = cls(**arguments)
        request._check()
        return replace(
            request,
            estimand=request.estimand and request.estimand.upper(),
            family=_read_family(request.family),
            learners=read_learners(request.learners),
            scores=copy.deepcopy(request.scores),  # A design keeps them as they were.
            missing=Impute() if request.missing in ("impute", Impute) else request.missing,
            by=_read_by(request.by),
            labels=dict(request.labels or {}),
            seed=fresh_seed(request.seed),
        )

    def _check(self) -> None:
        for role in ROLES:
            if isinstance(given := getattr(self, role), pd.Series | np.ndarray):
                name = getattr(given, "name", None) or "column"
                raise PsformulaError(
                    f"`{role}` takes the name of a column, and not its values.",
                    f"Found {len(given):,} values.",
                    f"Make them a column of the data, and pass {role}={str(name)!r}.",
                )
        if isinstance(self.estimand, str) and (instead := _ESTIMANDS_ELSEWHERE.get(self.estimand.upper())):
            require(False, "estimand", self.estimand, instead)
        estimand = self.estimand.upper() if isinstance(self.estimand, str) else self.estimand
        for option, value, choices in (
            ("estimand", estimand, ESTIMANDS),
            ("measure", self.measure, get_args(Measure)),
            ("link", self.link, list(LINKS)),
            ("exposure", self.exposure, get_args(ExposureKind)),
        ):
            if value is not None:
                require_choice(option, value, choices)
        require(self.scores is None or self.link in (None, "logit"), "link", self.link, "no link with supplied scores")
        if any(hasattr(type(self.scores), method) for method in ("fit", "predict", "predict_proba")):
            raise PsformulaError(
                "`scores` takes numbers, and this is a model.",
                f"Found a {type(self.scores).__name__}. Its predictions for its own rows would be overfitted.",
                "Pass learners=psf.Learners(score=model), which fits it afresh and predicts held-out rows.",
            )
        require(_is_trim(self.trim), "trim", self.trim, 'limits on the score, such as (0.1, 0.9), or "crump"')
        require_choice("inference", self.inference, get_args(Inference))
        require_whole("draws", self.draw_count, 2)
        limits.DRAWS.check(self.draw_count)
        level = self.conf_level
        require(is_number(level) and 0 < level < 1, "conf_level", level, "a share such as 0.95")
        check_jobs(self.n_jobs)
        check_labels(self.labels)
        if not (self.missing is None or self.missing is Impute or isinstance(self.missing, Impute)):
            require_choice("missing", self.missing, ("drop", "indicator", "impute"))

    @property
    def draw_count(self) -> int:
        return DRAWS if self.draws is None else self.draws

    def over(self, design: "Request") -> "Request":
        """This request, with the formula of a `design`, and its options where none are given."""
        for name in ("link", "exposure", "weights"):
            given, fitted = getattr(self, name), getattr(design, name)
            require(None in (given, fitted) or given == fitted, name, given, f"that of propensity(), {fitted!r}")
        inherited = {name: getattr(design, name) for name in DESIGN if getattr(self, name) is None}
        labels = {**(design.labels or {}), **(self.labels or {})}
        return replace(self, propensity=design.propensity, labels=labels, **inherited)

    def shares_design_with(self, other: "Request") -> bool:
        same = (getattr(self, name) == getattr(other, name) for name in DESIGN if name != "scores")
        has_same_folds = self.learners is None or self.seed == other.seed
        return self.scores is other.scores and has_same_folds and all(np.all(equal) for equal in same)


def _read_by(by: Any) -> Any:
    if not isinstance(by, list | tuple | pd.Index):
        return by
    names = tuple(by)
    valid = bool(names) and all(isinstance(name, str) for name in names) and len(set(names)) == len(names)
    require(valid, "by", [getattr(name, "name", name) for name in names], "the names of different columns, as text")
    return names[0] if len(names) == 1 else names


def _is_trim(trim: Any) -> bool:
    if isinstance(trim, tuple | list):
        return len(trim) == 2 and all(map(is_number, trim)) and 0 <= trim[0] < trim[1] <= 1
    return trim is None or (isinstance(trim, str) and trim == "crump")


def _read_family(family: Any) -> Family | None:
    if family is None:
        return None
    if isinstance(family, str):
        require_choice("family", family.lower(), list(FAMILIES))
        return FAMILIES[family.lower()]
    from statsmodels.genmod import families

    family = family() if isinstance(family, type) and issubclass(family, families.Family) else family
    require(isinstance(family, families.Family), "family", family, f"{listing(FAMILIES)} or a statsmodels family")
    return from_statsmodels(family)


def fresh_seed(seed: Any) -> int:
    if seed is None or isinstance(seed, np.random.Generator):
        return int((seed or SEED_SOURCE.get() or np.random.default_rng()).integers(2**32))
    require_whole("seed", seed, 0)
    return int(seed)


def check_jobs(n_jobs: Any) -> None:
    valid = n_jobs is None or (isinstance(n_jobs, Integral) and n_jobs != 0)
    require(valid, "n_jobs", n_jobs, "a number of processes, or -1 for every core")


def check_labels(labels: Any) -> None:
    valid = labels is None or (isinstance(labels, Mapping) and all(isinstance(text, str) for text in labels.values()))
    require(valid, "labels", labels, 'a dict of display names, such as {"bmi": "Body mass index"}')
