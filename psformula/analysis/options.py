"""The front door's options, checked and turned into a question about the data."""

import copy
from contextvars import ContextVar
from dataclasses import dataclass, replace
from itertools import islice
from numbers import Integral
from typing import Any

import numpy as np

from psformula import limits
from psformula.errors import PsformulaError, is_number, listing, require, require_choice, require_whole
from psformula.estimators.base import ESTIMANDS, EXPOSURES
from psformula.formula.cohort import Cohort
from psformula.formula.roles import Exposure, Outcome
from psformula.formula.tree import EXPOSURE
from psformula.inference.contrasts import Comparison
from psformula.inference.estimates import INFERENCE, Settings
from psformula.models.families import FAMILIES, LINKS, Family, from_statsmodels
from psformula.models.scores import Target
from psformula.study.regressors import Point, Shift
from psformula.study.study import Question

GRID_POINTS, GRID_RANGE = 20, (0.05, 0.95)
SLOPE_STEP = 1e-4
DRAWS = 2000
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
class DesignOptions:
    """The options that the design stage and the analysis share; None where not given."""

    estimand: Any = None
    link: Any = None
    exposure: Any = None
    reference: Any = None
    focal: Any = None
    scores: Any = None
    weights: Any = None
    cluster: Any = None
    by: Any = None
    trim: Any = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "scores", copy.deepcopy(self.scores))  # A design keeps them as they were.
        if isinstance(self.estimand, str) and (instead := _ESTIMANDS_ELSEWHERE.get(self.estimand.upper())):
            require(False, "estimand", self.estimand, instead)
        if self.estimand is not None:
            require_choice(
                "estimand", self.estimand.upper() if isinstance(self.estimand, str) else self.estimand, ESTIMANDS
            )
        if self.link is not None:
            require_choice("link", self.link, list(LINKS))
            require(self.scores is None or self.link == "logit", "link", self.link, "no link with supplied scores")
        if self.exposure is not None:
            require_choice("exposure", self.exposure, EXPOSURES)
        trim = self.trim
        limits_given = isinstance(trim, tuple | list) and len(trim) == 2 and all(map(is_number, trim))
        valid = (
            0 <= trim[0] < trim[1] <= 1 if limits_given else trim is None or (isinstance(trim, str) and trim == "crump")
        )
        require(valid, "trim", trim, 'limits on the score, such as (0.1, 0.9), or "crump"')

    def over(self, earlier: "DesignOptions") -> "DesignOptions":
        """These options, with those of a design stage where they are not given."""
        for name in ("link", "exposure", "weights"):
            given, fitted = getattr(self, name), getattr(earlier, name)
            require(
                given is None or fitted is None or given == fitted, name, given, f"that of propensity(), {fitted!r}"
            )
        return replace(earlier, **{name: value for name, value in vars(self).items() if value is not None})


def fresh_seed(seed: Any) -> int:
    if seed is None or isinstance(seed, np.random.Generator):
        return int((seed or SEED_SOURCE.get() or np.random.default_rng()).integers(2**32))
    require_whole("seed", seed, 0)
    return int(seed)


def check_jobs(n_jobs: Any) -> None:
    valid = n_jobs is None or (isinstance(n_jobs, Integral) and n_jobs != 0)
    require(valid, "n_jobs", n_jobs, "a number of processes, or -1 for every core")


def read_settings(inference: Any, draws: Any, seed: Any, conf_level: Any, n_jobs: Any) -> Settings:
    require_choice("inference", inference, INFERENCE)
    draws_given, draws = draws is not None, DRAWS if draws is None else draws
    require_whole("draws", draws, 2)
    limits.DRAWS.check(draws)
    require(is_number(conf_level) and 0 < conf_level < 1, "conf_level", conf_level, "a share such as 0.95")
    check_jobs(n_jobs)
    return Settings(inference, int(draws), fresh_seed(seed), float(conf_level), n_jobs, draws_given)


def design_question(exposure: Exposure, options: DesignOptions) -> Question:
    """The population and the score's link."""
    estimand, link, focal = (options.estimand or "ATE").upper(), options.link or "logit", options.focal
    require(link == "logit" or exposure.kind == "binary", "link", link, "it only for a binary exposure")
    if exposure.kind == "continuous":
        require(estimand == "ATE", "estimand", estimand, '"ATE", the only estimand of a continuous exposure')
        require(options.trim is None, "trim", options.trim, "it only for levels; for a dose, try IPW(truncate=0.99)")
    require(focal is None or estimand in ("ATT", "ATC"), "focal", focal, 'it only with estimand="ATT"')
    target = Target(overlap=estimand == "ATO")
    if estimand in ("ATT", "ATC"):
        target = Target(_focal_level(exposure, estimand, focal))
    given = frozenset(name for name in ("link", "scores") if getattr(options, name) is not None)
    points = tuple(range(len(exposure.levels)))
    return Question(estimand, target, LINKS[link], points=points, reference=exposure.reference, given=given)


def _focal_level(exposure: Exposure, estimand: str, focal: Any) -> int:
    found = f"The levels of {exposure.label} are {listing(exposure.levels)}."
    if exposure.kind == "multi" and (focal is None or estimand == "ATC"):
        raise PsformulaError(
            f"With several levels, the {estimand} does not say whom to average over.",
            found,
            f'Pass estimand="ATT" and name their level, as in focal={exposure.levels[-1]!r}.',
        )
    if not exposure.clear:
        raise PsformulaError(
            f"The {estimand} depends on who the treated are, and the labels do not say.",
            found,
            "Name the untreated level with reference=, or the treated one with focal=.",
        )
    treated = 1 - exposure.reference if focal is None else exposure.position(focal, "focal")
    return treated if estimand == "ATT" else 1 - treated


def read_family(family: Any) -> Family | None:
    if family is None:
        return None
    if isinstance(family, str):
        require_choice("family", family.lower(), list(FAMILIES))
        return FAMILIES[family.lower()]
    from statsmodels.genmod import families

    family = family() if isinstance(family, type) and issubclass(family, families.Family) else family
    require(isinstance(family, families.Family), "family", family, f"{listing(FAMILIES)} or a statsmodels family")
    return from_statsmodels(family)


def _family_for(outcome: Outcome, chosen: Family | None) -> Family:
    chosen = (
        chosen or FAMILIES["poisson" if outcome.time is not None else "binomial" if outcome.is_risk else "gaussian"]
    )
    low, high = outcome.data.min(), outcome.data.max()
    needs = {"gaussian": (True, ""), "binomial": (low >= 0 and high <= 1, "between 0 and 1")}
    needs |= dict.fromkeys(("gamma", "inversegaussian"), (low > 0, "above 0"))
    holds, wanted = needs.get(chosen.name, (low >= 0, "of 0 or more"))
    if not holds:
        raise PsformulaError(
            f"A {chosen.name} outcome must have values {wanted}.",
            f"{outcome.label} runs from {low:g} to {high:g}.",
            "Recode it, or choose another family.",
        )
    return chosen


def full_question(
    cohort: Cohort, options: DesignOptions, family: Family | None, scale: Any, at: Any
) -> tuple[Question, list[Comparison]]:
    """The question of `ate` or, with no `scale`, of `apo`, and the rows that each estimator gets."""
    exposure, outcome, contrasts = cohort.exposure, cohort.outcome, scale is not None
    assert outcome is not None
    if contrasts:
        risks = outcome.data.min() >= 0 and outcome.data.max() <= 1 and outcome.time is None
        require(
            scale != "odds_ratio" or risks,
            "scale",
            scale,
            f'"difference" or "ratio": {outcome.label} is not binary, or is a rate',
        )
    question = replace(design_question(exposure, options), family=_family_for(outcome, family), scale=scale)
    question = replace(question, given=question.given | ({"family"} if family else set()))
    values: Any = (
        None
        if at is None
        else [at]
        if isinstance(at, str) or not np.iterable(at)
        else list(islice(at, limits.DOSES.most + 1))
    )
    if values is not None:
        require(len(values) > 0, "at", at, "at least one exposure value")
        limits.DOSES.check(len(values))
    reference = options.reference if contrasts else None
    if exposure.kind != "continuous":
        chosen = list(dict.fromkeys(exposure.position(v, "at") for v in values or exposure.levels))
        base = chosen[0] if values and len(chosen) > 1 and reference is None else exposure.reference
        question = replace(question, reference=base if contrasts else exposure.reference)
        return question, _comparisons(chosen, base if contrasts else None, exposure.levels, at)
    if contrasts and values is None:
        require(reference is None, "reference", reference, "`at` too, with the doses to compare with it")
        points, step = _slope_points(cohort)
        return replace(question, points=points), [Comparison(1, 0, (None, None), 2 * step)]
    if values is None:
        values = _dose_grid(exposure.values.data)
    require(all(map(is_number, values)), "at", at, "doses as numbers")
    require(reference is None or is_number(reference), "reference", reference, "a dose as a number")
    doses = tuple(dict.fromkeys(map(float, values if reference is None else [reference, *values])))
    return replace(question, points=doses), _comparisons(range(len(doses)), 0 if contrasts else None, doses, at)


def _dose_grid(doses: np.ndarray) -> list[float]:
    """Even steps over the central doses, rounded to about a hundredth of a step."""
    low, high = np.quantile(doses, GRID_RANGE)
    grid = np.linspace(*((low, high) if low < high else (doses.min(), doses.max())), GRID_POINTS)
    rounded = grid.round(2 - int(np.floor(np.log10(grid[1] - grid[0]))))
    return np.clip(rounded, doses.min(), doses.max()).tolist()


def _comparisons(chosen: Any, base: int | None, labels: tuple[Any, ...], at: Any) -> list[Comparison]:
    rows = [Comparison(k, base, (labels[k], None if base is None else labels[base])) for k in chosen if k != base]
    require(bool(rows), "at", at, "a value other than the reference, to compare with it")
    return rows


def _slope_points(cohort: Cohort) -> tuple[tuple[Point, ...], float]:
    for side in (cohort.formulas.outcome_terms, *cohort.formulas.score_terms.values()):
        for expression in side.expressions:
            if EXPOSURE in expression.inputs and expression.may_jump:
                raise PsformulaError(
                    "The effect has no slope per unit.",
                    f"The term {expression.label} changes in steps.",
                    "Name the doses to compare, as in at=[0, 10].",
                )
    step = SLOPE_STEP * float(cohort.exposure.values.data.std())
    return (Shift(-step), Shift(step)), step
