"""Measure what the default intervals are worth, and write the tables and picture of docs/coverage.md.

    python tests/benchmarks/coverage_study.py [--cache FOLDER]

With a cache, cells that are already in it are not run again.
"""

import argparse
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import designs
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from publish import FIGURES, publish, table

import psformula as psf

SIZES = (200, 1000, 5000)
FOUR = "z ~ x1 + x2 + x3 + x4"
SCORE_ONLY = ["stratification", "matching", "ps_regression", "g_estimation", "ipw", "ipw_ht"]
DOUBLY_ROBUST = ["aipw", "bang_robins", "weighted_regression", "tmle"]
ESTIMATORS = ["regression", *SCORE_ONLY, *DOUBLY_ROBUST]
SHORT = ["regr", "strat", "match", "ps_reg", "g_est", "ipw", "ipw_ht", "aipw", "bang", "w_reg", "tmle"]
KINDS = ("sandwich", "jackknife", "bootstrap", "bayesian_bootstrap")


class Cell(NamedTuple):
    """`valid` lists the estimators whose assumptions hold."""

    group: str
    name: str
    generate: Any
    analyses: Any
    truth: Any
    valid: list[str] = ESTIMATORS


def binary_cell(group, name, design, estimand):
    analysis = partial(psf.ate, design.formula, "y ~ z", estimand=estimand)
    # With a logistic outcome, a straight line in the score is not the true model.
    valid = [e for e in ESTIMATORS if e != "ps_regression" or design.outcome != "rare"]
    return Cell(group, f"{name}, {estimand}", design, analysis, designs.true_effects(design), valid)


def cells():
    outcomes = {"constant": "constant effect", "varying": "varying effect", "rare": "rare outcome"}
    for group, strength, explained in (("Good overlap", 1, 0.05), ("Poor overlap", 2.5, 0.4)):
        for outcome, name in outcomes.items():
            for estimand in ("ATE", "ATT"):
                yield binary_cell(group, name, designs.Binary(strength, outcome), estimand)
        yield Cell(group, "dose", designs.Dose(explained), (FOUR, "y ~ z"), 1)
        levels = partial(designs.three_levels, strength=strength)
        yield Cell(group, "three levels", levels, partial(psf.ate, FOUR, "y ~ z", at=["c"]), 2)
    curved, robust = partial(designs.awkward, outcome="curved", strength=2), SCORE_ONLY + DOUBLY_ROBUST
    yield Cell(
        "Poor overlap", "curved outcome, ATT", curved, partial(psf.ate, FOUR, "y ~ z", estimand="ATT"), 1, robust
    )
    for estimand in ("ATE", "ATT"):
        yield binary_cell("Rare exposure", "20 covariates", designs.Binary(1, "constant", 20, -3.2), estimand)
    right, wrong = "u1 + u2 + u3 + u4", "x1 + x2 + x3 + x4"
    for name, score, outcome, valid in (
        ("both right", right, right, ESTIMATORS),
        ("outcome model wrong", right, wrong, SCORE_ONLY + DOUBLY_ROBUST),
        ("score wrong", wrong, right, ["regression", "ps_regression", "g_estimation", *DOUBLY_ROBUST]),
        ("both wrong", wrong, wrong, []),
    ):
        formulas = (f"z ~ {score}", f"y ~ z + {outcome}")
        yield Cell("Kang and Schafer", name, psf.datasets.kang_schafer, formulas, 10, valid)
    for outcome in ("curved", "skewed"):
        for estimand in ("ATE", "ATT"):
            design, analysis = (
                partial(designs.awkward, outcome=outcome),
                partial(psf.ate, FOUR, "y ~ z", estimand=estimand),
            )
            yield Cell("Awkward outcomes", f"{outcome}, {estimand}", design, analysis, 1, robust)


def remedies():
    """Every kind of interval under poor overlap, with the ATO, and in Kang and Schafer's design."""
    poor = designs.Binary(2.5, "varying")
    call = partial(psf.ate, FOUR, "y ~ z", estimators=["ipw", "aipw"], draws=400)
    kinds = {kind: partial(call, inference=kind) for kind in KINDS}
    analyses = kinds | {"auto": call, "auto, for the ATO": partial(call, estimand="ATO")}
    yield Cell("Remedies", "varying effect", poor, analyses, designs.true_effects(poor))
    yield Cell("Remedies", "dose", designs.Dose(0.4), {k: partial(f, estimators="ipw") for k, f in kinds.items()}, 1)
    formulas = ("z ~ u1 + u2 + u3 + u4", "y ~ z + x1 + x2 + x3 + x4")
    call = partial(psf.ate, *formulas, estimators=["ipw", "bang_robins"], draws=400)
    analyses = {kind: partial(call, inference=kind) for kind in (*KINDS, "auto")}
    yield Cell("Remedies", "Kang and Schafer", psf.datasets.kang_schafer, analyses, 10)


def run(cell, n, replicates, cache):
    path = cache and cache / f"{cell.group} {cell.name} {n} {replicates}.csv"
    if path and path.exists():
        return pd.read_csv(path)
    study = psf.simulate(
        cell.generate, cell.analyses, truth=cell.truth, n=n, replicates=replicates, seed=2027, n_jobs=-1
    )
    found = study.tidy().assign(group=cell.group, name=cell.name, valid=study["estimator"].isin(cell.valid))
    rows = study.replicates_table
    for word in ("jackknife", "widened"):
        found[word] = found["estimator"].map(rows["inference"].str.contains(word).groupby(rows["estimator"]).sum())
    if path:
        found.to_csv(path, index=False)
    return found


def coverage_tables(study):
    for group, rows in study.groupby("group", sort=False):
        lines = []
        for (name, n), cell in rows.groupby(["name", "n"], sort=False):
            by_name = cell.set_index("estimator").reindex(ESTIMATORS)
            texts = [
                "" if np.isnan(r.coverage) else ("{:.1f}" if r.valid else "({:.0f})").format(100 * r.coverage)
                for r in by_name.itertuples()
            ]
            ipw = by_name.loc["ipw"]
            shares = [f"{100 * ipw[key] / ipw['replicates']:.0f}" for key in ("jackknife", "widened", "marked")]
            lines.append([name, f"{n:,}", *texts, *shares, f"{by_name['failed'].max():.0f}"])
        yield f"### {group}"
        yield table(["cell", "rows", *SHORT, "jack.", "wide", "marked", "failed"], lines)


def remedy_table(study):
    wide = study.pivot_table("coverage", ["name", "estimator", "n"], "analysis", sort=False)
    lines = [
        [*key[:2], f"{key[2]:,}", *("" if np.isnan(v) else f"{100 * v:.1f}" for v in row)]
        for key, row in wide.iterrows()
    ]
    return table(["cell", "estimator", "rows", *wide.columns], lines, left=2)


def picture(study):
    groups = list(study[study["valid"]].groupby("group", sort=False))
    figure = Figure(figsize=(11, 4.4), layout="constrained")
    for ax, (group, rows) in zip(figure.subplots(1, len(groups), sharey=True, sharex=True), groups, strict=True):
        ax.axvspan(93, 97, color="0.9")
        for k, (n, marker) in enumerate(zip(SIZES, "xo|", strict=True)):
            part = rows[rows["n"] == n]
            places = part["estimator"].map(ESTIMATORS.index) + (k - 1) * 0.22
            ax.plot(
                (100 * part["coverage"]).clip(70),
                places,
                marker,
                color="black",
                fillstyle="none",
                markersize=4,
                label=f"{n:,} rows",
            )
        ax.set(
            title=group,
            xlabel="Coverage (%)",
            yticks=range(len(ESTIMATORS)),
            yticklabels=ESTIMATORS,
            ylim=(len(ESTIMATORS) - 0.5, -0.5),
        )
    figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(FIGURES / "coverage.png", dpi=110, metadata={"Software": None})


def clusters(replicates):
    analyses = {
        label: partial(
            psf.ate, "z ~ x1 + x2", "y ~ z", estimators=["regression", "stratification", "ipw", "aipw"], cluster=cluster
        )
        for label, cluster in (("without", None), ("with", "site"))
    }
    study = psf.simulate(
        designs.clustered, analyses, truth=1, n=[400, 2000], replicates=replicates, seed=2027, n_jobs=-1
    )
    wide = study.tidy().pivot_table("coverage", ["n", "estimator"], "analysis", sort=False)
    lines = [[e, f"{n // 20}", *(f"{100 * v:.1f}" for v in row)] for (n, e), row in wide.iterrows()]
    return table(["estimator", "clusters", "without `cluster=`", "with"], lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=1000)
    parser.add_argument("--cache", type=Path)
    options = parser.parse_args()

    def run_all(chosen):
        return pd.concat([run(cell, n, options.replicates, options.cache) for cell in chosen for n in SIZES])

    study = run_all(cells()).query("estimator in @ESTIMATORS")
    study.loc[study["replicates"] < options.replicates / 10, "coverage"] = np.nan
    publish("coverage-cells", *coverage_tables(study))
    picture(study)
    publish("coverage-remedies", remedy_table(run_all(remedies())))
    publish("coverage-clusters", clusters(options.replicates))
