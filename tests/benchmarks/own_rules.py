"""Switch off each rule of the package's own, in a design where it should matter, for docs/own-rules.md.

python tests/benchmarks/own_rules.py [--replicates 1000] [--only TEXT]
"""

import argparse
import warnings
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple
from unittest import mock

import designs
import numpy as np
from coverage_study import FOUR, after_matching, relative_width
from publish import publish, table

import psformula as psf
from psformula.study.events import of_amounts
from psformula.study.outcome import Outcome

TWO = "z ~ x1 + x2"


class Trial(NamedTuple):
    """`off` gives the names to replace, within the package, so that the rule does nothing."""

    rule: str
    off: dict[str, Any]
    design: str
    generate: Any
    n: int
    analysis: Any
    truth: float


def ate(estimator, score=TWO, outcome="y ~ z", **options):
    return partial(psf.ate, score, outcome, estimators=estimator, **options)


def nothing(*_):
    return None


def infinite(*_):
    return np.inf


def uncorrected(automatic):
    return automatic.stage


def never_skewed(y, weights, arms):
    return np.full(len(arms), np.inf)


def nothing_lacking(*arguments):
    found = of_amounts(*arguments)
    return found._replace(lacking=np.ones_like(found.lacking))


def unscaled(*_):
    return 1.0


def trials():
    auto, kang_schafer = "inference.automatic.", psf.datasets.kang_schafer
    twenty, rare = designs.Binary(1, "constant", 20), designs.Binary(1, "constant", 20, -3.2)
    skewed, clusters = partial(designs.awkward, outcome="skewed"), partial(designs.exposed_clusters, exposed=5)

    rule = partial(Trial, "widening", {"inference.estimation.widen": nothing})
    yield rule("Kang and Schafer", kang_schafer, 1000, ate("ipw", "z ~ u1 + u2 + u3 + u4"), 10)
    yield rule(
        "the same, outcome model wrong",
        kang_schafer,
        1000,
        ate("aipw", "z ~ u1 + u2 + u3 + u4", "y ~ z + x1 + x2 + x3 + x4"),
        10,
    )
    rule = partial(Trial, "leverage in every model", {auto + "Automatic.corrected": property(uncorrected)})
    yield rule("5 of 60 clusters", clusters, 2400, ate("aipw", cluster="site"), 1)
    yield rule("20 covariates", twenty, 200, ate("aipw", twenty.formula), 1)
    rule = partial(Trial, "15 rows for each coefficient", {auto + "ROWS_PER_COEFFICIENT": 0})
    forty = designs.Binary(1, "constant", 40)
    yield rule("40 covariates", forty, 600, ate("matching", forty.formula), 1)
    rule = partial(Trial, "5 rows for each stratum", {auto + "ROWS_PER_STRATUM": 0})
    yield rule("1.5% exposed", designs.Binary(0.5, intercept=-4.2), 20_000, ate("stratification", FOUR), 1)
    revenue = designs.Revenue(amount=2)
    rule = partial(Trial, "skewed amounts count as rare events", {"study.outcome.by_skewness": never_skewed})
    yield rule("revenue", revenue, 10_000, ate("aipw"), revenue.truth("difference"))
    yield rule("skewed outcome", skewed, 200, ate("aipw", FOUR), 1)
    rule = partial(Trial, "an arm that lacks large amounts", {"study.outcome.of_amounts": nothing_lacking})
    yield rule("revenue", revenue, 10_000, ate("aipw"), revenue.truth("difference"))
    yield rule("revenue, no effect", designs.Revenue(), 10_000, ate("aipw"), 0)
    rule = partial(Trial, "no MOVER for correlated means", {auto + "MOST_CORRELATION": 2})
    yield rule("a skewed covariate", designs.skewed_covariate, 300, ate("aipw"), 1)
    late = designs.FollowUp(ends=1.04)
    rule = partial(Trial, "half a late event more", {"study.survival.outcome.Risk.events": Outcome.events})
    yield rule(
        "few left at the horizon",
        late,
        200,
        ate("regression", outcome="Surv(time, status) ~ z", times=1),
        late.truth("risk"),
    )
    rule = partial(
        Trial, "a larger matching error on thin data", {"estimators.matching.variance.effective_size": infinite}
    )
    yield rule("20 covariates, 5% exposed", rare, 1000, ate("matching", rare.formula, estimand="ATT"), 1)
    yield rule("20 covariates", twenty, 200, ate("matching", twenty.formula), 1)
    rule = partial(Trial, "matches scaled within strata", {"estimators.matching.matches._calibration": unscaled})
    matched = partial(after_matching, matcher=psf.Matching(), weights="w")
    yield rule("arms sampled differently", designs.sampled_by_arm, 2000, matched, 1)


def without(off, analysis, data):
    with ExitStack() as patches:
        for name, value in off.items():
            patches.enter_context(mock.patch(f"psformula.{name}", value))
        return analysis(data)


def line(trial, replicates):
    analyses = {"without": partial(without, trial.off, trial.analysis), "with": trial.analysis}
    study = psf.simulate(
        trial.generate, analyses, truth=trial.truth, n=trial.n, replicates=replicates, seed=2028, n_jobs=-1
    )
    widths = [relative_width(rows, False) for _, rows in study.replicates_table.groupby("analysis", sort=False)]
    figures = (f"{100 * coverage:.1f} *{width:.1f}*" for coverage, width in zip(study["coverage"], widths, strict=True))
    found = [trial.rule, trial.design, f"`{study['estimator'].iloc[0]}`", f"{trial.n:,}", *figures]
    print(*found, sep=" | ", flush=True)
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=1000)
    parser.add_argument("--only", default="", help="print the rules with this text, and write nothing")
    options = parser.parse_args()
    warnings.simplefilter("ignore", psf.PsformulaWarning)
    lines = [line(trial, options.replicates) for trial in trials() if options.only in trial.rule]
    if not options.only:
        publish("own-rules", table(["rule", "design", "row", "rows", "without it", "with it"], lines, left=3))
