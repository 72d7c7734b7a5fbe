"""Measure what the default intervals are worth, and write the tables and picture of docs/coverage.md.

    python tests/benchmarks/coverage_study.py [--cache FOLDER]

With a cache, cells that are already in it are not run again.
"""

import argparse
import warnings
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import designs
import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from matplotlib.figure import Figure
from publish import FIGURES, publish, table

import psformula as psf

SIZES = (200, 1000, 5000)
FOUR = "z ~ x1 + x2 + x3 + x4"
SCORE_ONLY = ["stratification", "matching", "ps_regression", "g_estimation", "ipw", "ipw_ht"]
DOUBLY_ROBUST = ["aipw", "bang_robins", "weighted_regression", "tmle"]
USUAL = ["regression", *SCORE_ONLY, *DOUBLY_ROBUST]
ESTIMATORS = [*USUAL, "matching_adjusted", "entropy_balancing"]
SHORT = ["regr", "strat", "match", "ps_reg", "g_est", "ipw", "ipw_ht", "aipw", "bang", "w_reg", "tmle", "adj", "ebal"]
PICTURED = ("Good overlap", "Poor overlap", "Rare exposure", "Kang and Schafer", "Awkward outcomes")
KINDS = ("sandwich", "jackknife", "bootstrap", "bayesian_bootstrap")


class Cell(NamedTuple):
    """`valid` lists the estimators whose assumptions hold."""

    group: str
    name: str
    generate: Any
    analyses: Any
    truth: Any
    valid: list[str] = ESTIMATORS
    sizes: tuple[int, ...] = SIZES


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
    yield from scarce_cells()
    yield from survival_cells()
    yield from gap_cells()
    yield from matching_cells()
    yield from history_cells()
    yield from degrees_of_freedom_cells()


def degrees_of_freedom_cells():
    group, two = "Few degrees of freedom", "z ~ x1 + x2"
    call = partial(psf.ate, two, "y ~ z", weights="w", cluster="psu", survey_strata="stratum", by="I(stratum < 3)")
    yield Cell(group, "a survey's subgroup, in 3 of 15 strata", designs.survey, call, 1, sizes=(3000,))
    call = partial(psf.ate, two, "y ~ z + x1 + x2 + factor(site)", cluster="site", estimators="regression")
    yield Cell(group, "cluster effects, exposure in 4 of 40", designs.varying_in_few, call, 1, sizes=(800,))


def history_cells():
    group, sizes, plain = "Exposures at three times", (1000, 5000), designs.Feedback()
    for name, design, options in (
        ("numeric outcome", plain, {}),
        ("binary outcome", designs.Feedback(binary=True), {}),
        ("dropout", designs.Feedback(dropout=True), {"censoring": "~ l1 + l2 + l3 + a1 + a2 + a3"}),
    ):
        analysis = partial(psf.ate, design.scores, "y ~ a1 * a2 * a3", **options)
        yield Cell(group, name, design, analysis, design.truth(), sizes=sizes)
    right = ["y ~ a1 + l1", "y ~ a1 + a2 + l1 + l2", "y ~ a1 + a2 + a3 + l1 + l2 + l3"]
    for name, scores, outcomes, valid in (
        ("scores wrong", ["a1 ~ 1", "a2 ~ a1", "a3 ~ a2"], right, ["regression", "tmle"]),
        ("outcome models wrong", plain.scores, ["y ~ a1", "y ~ a1 + a2", "y ~ a1 + a2 + a3"], ["ipw", "tmle"]),
    ):
        yield Cell(group, name, plain, partial(psf.ate, scores, outcomes), plain.truth(), valid, sizes)
    strong = designs.Feedback(strength=1.5)
    yield Cell(
        group,
        "exploding weights",
        strong,
        partial(psf.ate, strong.scores, "y ~ a1 * a2 * a3"),
        plain.truth(),
        sizes=sizes,
    )


def after_matching(data, matcher, outcome="y ~ z", estimand="ATT", **options):
    return psf.ate(psf.propensity("z ~ x1 + x2", data, estimand=estimand, **options).match(matcher), outcome)


def matching_cells():
    optimal, full = psf.Matching(method="optimal"), psf.Matching(method="full")
    caliper, cells = psf.Matching(replace=False, caliper={"distance": 0.2, "x1": 0.5}), psf.Exact(bins="auto")

    def cell(name, matcher, design=designs.to_match, sizes=(1000, 5000), **options):
        return Cell(
            "Matched samples", name, design, partial(after_matching, matcher=matcher, **options), 1, sizes=sizes
        )

    yield cell("optimal", optimal, sizes=SIZES)
    yield cell("nearest, 30% treated", psf.Matching(replace=False), designs.few_controls, SIZES)
    yield cell("full, ATT", full, sizes=SIZES)
    yield cell("full, ATE", full, sizes=SIZES, estimand="ATE")
    yield cell("a covariate's caliper", caliper)
    yield cell("coarsened", cells)
    for name, matcher in (("optimal", optimal), ("with replacement", psf.Matching()), ("coarsened", cells)):
        yield cell(f"{name}, adjusted", matcher, outcome="y ~ z + x1 + x2")
    for name, matcher in (("optimal", optimal), ("full", full), ("with replacement", psf.Matching())):
        for sites in (20, 100):
            design = partial(designs.to_match, sites=sites)
            yield cell(f"{name}, {sites} clusters", matcher, design, (2000,), cluster="site")
        yield cell(f"{name}, sampling weights", matcher, partial(designs.to_match, sampled=True), weights="w")


def gap_cells():
    call, group, sizes = partial(psf.ate, "z ~ x1 + x2 + g", "y ~ z"), "Gaps and surveys", (1000,)
    imputing = partial(
        call, missing=psf.Impute(10), estimators=["regression", "stratification", "matching", "ipw", "aipw"]
    )
    for name, where in (("a numeric", "x1"), ("an unordered", "g"), ("both", "both")):
        yield Cell(group, f"imputed: {name}", partial(designs.with_gaps, where=where), imputing, 1, sizes=sizes)
    yield Cell(
        group, "imputed: both, binary outcome", partial(designs.with_gaps, binary=True), imputing, 0, sizes=sizes
    )
    squared = partial(psf.ate, "z ~ x1 + I(x1^2) + x2", "y ~ z", **imputing.keywords)
    yield Cell(group, "imputed: a squared covariate", designs.squared_with_gaps, squared, 1, sizes=sizes)
    by_site = partial(psf.ate, "z ~ x1 + x2", "y ~ z", cluster="site", **imputing.keywords)
    yield Cell(group, "imputed: the outcome, 50 clusters", designs.clustered_with_gaps, by_site, 1, sizes=sizes)
    yield Cell(
        group, "missing outcomes", partial(designs.with_gaps, where="outcome"), partial(call, censoring="~ z"), 1
    )
    call = partial(psf.ate, "z ~ x1 + x2", "y ~ z", weights="w", cluster="psu", survey_strata="stratum")
    yield Cell(group, "15 strata of 2 clusters", designs.survey, call, 1, sizes=(1000, 5000))
    resampled = partial(call, inference="bootstrap", draws=200, estimators=["ipw", "aipw"])
    yield Cell(group, "the same, by the bootstrap", designs.survey, resampled, 1, sizes=sizes)
    rare = partial(designs.survey, intercept=-3.0)
    yield Cell(group, "15 strata, 5% exposed", rare, call, 1, sizes=sizes)
    yield Cell(
        group, "5% exposed, strata ignored", rare, partial(call, cluster="unit", survey_strata=None), 1, sizes=sizes
    )


def survival_cells():
    call, group = partial(psf.ate, "z ~ x1 + x2", "Surv(time, status) ~ z"), "Times to event"
    for name, design, measures in (
        ("informative censoring", designs.FollowUp(), ("risk", "rmst")),
        ("five periods", designs.FollowUp(periods=5), ("risk", "rmst")),
        ("competing risks", designs.FollowUp(competing=0.4), ("risk",)),
    ):
        for measure in measures:
            analysis = partial(call, times=1, measure=measure, censoring="~ z", event=1)
            yield Cell(group, f"{name}, {measure}", design, analysis, design.truth(measure))
    late = designs.FollowUp(ends=1.04)
    yield Cell(group, "few left at the horizon, risk", late, partial(call, times=1), late.truth("risk"))
    yield Cell(group, "hazard ratio", designs.marginal_hazards, call, 0.7)
    yield Cell(group, "five periods, hazard ratio", partial(designs.marginal_hazards, periods=5), call, 0.7)
    sizes, named = (1000, 5000), partial(call, censoring="lost ~ z")
    yield Cell(group, "named dropouts, risk", designs.no_effect, partial(named, times=1), 0, sizes=sizes)
    yield Cell(group, "named dropouts, hazard ratio", designs.no_effect, named, 1, sizes=sizes)
    entering, call = (
        partial(designs.no_effect, late=True),
        partial(psf.ate, "z ~ x1 + x2", "Surv(start, time, status) ~ z"),
    )
    yield Cell(group, "delayed entry, risk", entering, partial(call, times=1), 0, ["regression"], sizes)
    yield Cell(group, "delayed entry, hazard ratio", entering, call, 1, ["regression"], sizes)


def scarce_cells():
    """Few clusters, few events, a skewed outcome and doses that are not normal."""
    call = partial(psf.ate, "z ~ x1 + x2", "y ~ z")

    def cell(group, name, design, truth, *sizes, valid=ESTIMATORS, **options):
        return Cell(group, name, design, partial(call, **options), truth, valid, sizes)

    for count in (2, 3, 5, 10, 30):
        design = partial(designs.exposed_clusters, exposed=count)
        yield cell("Few clusters", f"{count} of 60 exposed", design, 1, 2400, cluster="site")
    uneven = partial(designs.exposed_clusters, exposed=5, uneven=True)
    yield cell("Few clusters", "5 of 60, uneven, ATT", uneven, 1, 2400, cluster="site", estimand="ATT")
    binary = partial(designs.exposed_clusters, event=True)
    yield cell("Few clusters", "3 of 60, binary outcome", binary, 0.1, 2400, cluster="site")
    effects = {"no effect": {}, "twice the chance": {"chance": 2}, "twice the amount": {"amount": 2}}
    for name, effect in (effects | {"half the amount": {"amount": 0.5}}).items():
        design = designs.Revenue(**effect)
        yield cell("Revenue", name, design, design.truth("difference"), 10_000, 50_000)
    yield cell("Revenue", "1.5 times the amount, ratio", designs.Revenue(amount=1.5), 1.5, 10_000, scale="ratio")
    for name, ratio in (("no effect", 1), ("three times the risk", 3), ("0.3 times the risk", 0.3)):
        yield cell("Few events", name, partial(designs.rare_event, ratio=ratio), 0.015 * (ratio - 1), 650, 2000)
    doubled, rate = partial(designs.rare_event, ratio=2), ("z ~ x1 + x2", "events ~ z + offset(log(years))")
    yield cell("Few events", "twice the risk, ratio", doubled, 2, 650, 2000, scale="ratio")
    yield Cell("Few events", "twice the rate", doubled, rate, 0.015, sizes=(650, 2000, 20_000))
    valid = ["regression", "stratification", "matching", "ps_regression", "g_estimation", "entropy_balancing"]
    for shape in ("count", "large count", "skewed", "heavy-tailed", "uniform"):
        design = partial(designs.odd_dose, shape=shape)
        yield cell("Doses that are not normal", shape, design, 0.5, 200, 2000, valid=valid, exposure="continuous")
    twelve = partial(psf.ate, "z ~ . - y", "y ~ z")
    skewed = partial(designs.odd_dose, shape="skewed", covariates=12)
    yield Cell("Doses that are not normal", "skewed, 12 covariates", skewed, twelve, 0.5, valid, (500, 2000))


def remedies():
    """Every kind of interval under poor overlap, with the ATO, and in Kang and Schafer's design."""
    poor = designs.Binary(2.5, "varying")
    call = partial(psf.ate, FOUR, "y ~ z", estimators=["ipw", "aipw"], draws=400)
    kinds = {kind: partial(call, inference=kind) for kind in KINDS}
    analyses = kinds | {"auto": call, "auto, for the ATO": partial(call, estimand="ATO")}
    yield Cell("Remedies", "varying effect", poor, analyses, designs.true_effects(poor), sizes=(1000,))
    yield Cell(
        "Remedies",
        "dose",
        designs.Dose(0.4),
        {k: partial(f, estimators="ipw") for k, f in kinds.items()},
        1,
        sizes=(1000,),
    )
    formulas = ("z ~ u1 + u2 + u3 + u4", "y ~ z + x1 + x2 + x3 + x4")
    call = partial(psf.ate, *formulas, estimators=["ipw", "bang_robins"], draws=400)
    analyses = {kind: partial(call, inference=kind) for kind in (*KINDS, "auto")}
    yield Cell("Remedies", "Kang and Schafer", psf.datasets.kang_schafer, analyses, 10, sizes=(1000,))


def run(cell, n, replicates, cache):
    path = cache and cache / f"{cell.group} {cell.name} {n} {replicates}.csv"
    if path and path.exists():
        return pd.read_csv(path)
    study = psf.simulate(
        cell.generate, cell.analyses, truth=cell.truth, n=n, replicates=replicates, seed=2027, n_jobs=-1
    )
    found = study.tidy().assign(group=cell.group, name=cell.name, valid=study["estimator"].isin(cell.valid))
    rows = study.replicates_table
    if "subgroup" in found:  # The last is the one of interest.
        found, rows = (own[own["subgroup"] == found["subgroup"].iloc[-1]].copy() for own in (found, rows))
    for word in ("bell", "mover", "widened"):
        found[word] = found["estimator"].map(rows["inference"].str.contains(word).groupby(rows["estimator"]).sum())
    sound = rows[~rows["marked"]].dropna(subset="conf_low")
    covered = (sound["conf_low"] <= sound["truth"]) & (sound["truth"] <= sound["conf_high"])
    found["unmarked_coverage"] = found["estimator"].map(covered.groupby(sound["estimator"]).mean())
    found["width"] = found["estimator"].map(
        rows.groupby("estimator").apply(relative_width, cell.name.endswith("ratio"))
    )
    if path:
        found.to_csv(path, index=False)
    return found


def relative_width(rows, is_ratio):
    """The mean width, over 3.92 standard deviations of the estimates. Ratios are taken as logarithms."""
    numbers = rows[["estimate", "conf_low", "conf_high"]].dropna()
    with np.errstate(divide="ignore"):
        numbers = (np.log(numbers) if is_ratio else numbers).replace([np.inf, -np.inf], np.nan).dropna()
    return (numbers["conf_high"] - numbers["conf_low"]).mean() / (3.92 * numbers["estimate"].std())


def entry(row):
    if np.isnan(row.coverage):
        return ""
    return f"{100 * row.coverage:.1f} *{row.width:.1f}*" if row.valid else f"({100 * row.coverage:.0f})"


def coverage_tables(study):
    for group, rows in study.groupby("group", sort=False):
        lines, present = [], set(rows["estimator"])
        shown = {name: short for name, short in zip(ESTIMATORS, SHORT, strict=True) if name in present}
        for (name, n), cell in rows.groupby(["name", "n"], sort=False):
            by_name = cell.set_index("estimator").reindex(ESTIMATORS)
            texts = list(map(entry, by_name.loc[list(shown)].itertuples()))
            ipw = by_name.loc["ipw"]
            shares = [f"{100 * ipw[key] / ipw['replicates']:.0f}" for key in ("bell", "mover", "widened", "marked")]
            shares = [share.replace("nan", "") for share in shares]
            lines.append([name, f"{n:,}", *texts, *shares, f"{by_name['failed'].max():.0f}"])
        yield f"### {group}"
        yield table(["cell", "rows", *shown.values(), "BM", "MOVER", "wide", "marked", "failed"], lines)


def remedy_table(study):
    wide = study.pivot_table("coverage", ["name", "estimator", "n"], "analysis", sort=False)
    lines = [
        [*key[:2], f"{key[2]:,}", *("" if np.isnan(v) else f"{100 * v:.1f}" for v in row)]
        for key, row in wide.iterrows()
    ]
    return table(["cell", "estimator", "rows", *wide.columns], lines, left=2)


def picture(study):
    study = study[study["estimator"].isin(USUAL)]
    groups = list(study[study["valid"] & study["group"].isin(PICTURED)].groupby("group", sort=False))
    figure = Figure(figsize=(11, 4.4), layout="constrained")
    for ax, (group, rows) in zip(figure.subplots(1, len(groups), sharey=True, sharex=True), groups, strict=True):
        ax.axvspan(93, 97, color="0.9")
        for k, (n, marker) in enumerate(zip(SIZES, "xo|", strict=True)):
            part = rows[rows["n"] == n]
            places = part["estimator"].map(USUAL.index) + (k - 1) * 0.22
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
            yticks=range(len(USUAL)),
            yticklabels=USUAL,
            ylim=(len(USUAL) - 0.5, -0.5),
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


def heterogeneity_p_values(seed):
    """Of tests whose null is true, by design and estimator."""
    rng, found = np.random.default_rng([2027, seed]), {}
    matched = {"estimators": psf.Matching(replace=False, caliper=0.2)}
    for name, data, options in (
        ("independent rows", designs.clustered(600, rng), {}),
        ("12 clusters", designs.clustered(1200, rng, size=100), {"cluster": "site"}),
        ("60 clusters", designs.clustered(1200, rng), {"cluster": "site"}),
        ("60 clusters, a caliper", designs.clustered(1200, rng), {"cluster": "site", "estimand": "ATT", **matched}),
    ):
        for count in (2, 4):
            subgroups = data.assign(g=rng.integers(count, size=len(data)))
            with warnings.catch_warnings(action="ignore", category=psf.PsformulaWarning):
                result = psf.ate("z ~ x1 + x2", "y ~ z", subgroups, by="g", **{"estimators": "aipw", **options})
            found[name, count] = result.heterogeneity()["p_value"].item()
    return found


def heterogeneity(replicates):
    p_values = pd.DataFrame(Parallel(-1)(map(delayed(heterogeneity_p_values), range(replicates))))
    lines = [[name, str(count), f"{100 * (p < 0.05).mean():.1f}"] for (name, count), p in p_values.items()]
    return table(["design", "subgroups", "rejected (%)"], lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=1000)
    parser.add_argument("--cache", type=Path)
    options = parser.parse_args()

    def run_all(chosen):
        return pd.concat([run(cell, n, options.replicates, options.cache) for cell in chosen for n in cell.sizes])

    study = run_all(cells()).query("estimator in @ESTIMATORS")
    study.loc[study["replicates"] < options.replicates / 10, "coverage"] = np.nan
    publish("coverage-cells", *coverage_tables(study))
    picture(study)
    publish("coverage-remedies", remedy_table(run_all(remedies())))
    publish("coverage-clusters", clusters(options.replicates))
    publish("coverage-heterogeneity", heterogeneity(options.replicates))
