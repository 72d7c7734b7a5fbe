"""The report's words. Every number in them comes from the result."""

import platform
from dataclasses import replace
from importlib.metadata import version

from psformula.diagnostics.balance import IMBALANCE
from psformula.errors import counted
from psformula.output.balance import Balance
from psformula.output.document import Document, Grid, Printable, fixed
from psformula.output.overlap import Overlap
from psformula.output.references import REFERENCES
from psformula.output.result import Result

_INFERENCE = {
    "sandwich": "the sandwich variance of the stacked equations of all models (Stefanski and Boos 2002)",
    "jackknife": "the jackknife, with every model refitted",
    "bootstrap": "percentiles of the bootstrap, with every model refitted (Efron 1979)",
    "bayesian_bootstrap": "percentiles of the Bayesian bootstrap (Rubin 1981)",
    "abadie_imbens": "Abadie and Imbens' variance",
    "matched_pairs": "the variance among matched sets",
    "posterior": "percentiles of the posterior",
    "naive": "a variance that treats the score as known",
}
_DOSE_CITATIONS = {
    "stratification": "Imai and van Dyk 2004",
    "aipw": "Kennedy, Ma, McHugh and Small 2017",
    "matching": "",
}


def title(result: Result) -> str:
    assert result._cohort.outcome is not None
    return f"The effect of {result._cohort.exposure.label} on {result._cohort.outcome.label}"


def tables_of(printable: Printable) -> Document:
    return replace(printable._document(), title="", header=())


def question(result: Result) -> list[str | Document]:
    exposure, contrasts = (result._cohort.exposure.label, [result._contrast_text(c) for c in result._comparisons])
    if result._comparisons[0].labels[0] is None:
        setting = f"for each unit added to everyone's {exposure}"
    elif len(contrasts) > 4:
        setting = f"had everyone's {exposure} been set to each of {len(contrasts)} values"
    else:
        setting = f"had everyone's {exposure} been set to {', or to '.join(contrasts)}"
    trimmed = ", after trimming" * any("trimmed" in estimate.estimand for *_, estimate in result._estimates())
    words = f"{result._quantity()}, {setting}. The estimand is the {result._estimand_text()}{trimmed}."
    return [words, Document("", [(key, value) for key, value in result._header() if key not in ("Rows", "Estimand")])]


def flow(result: Result) -> Document:
    cohort, exposure = result._cohort, result._cohort.exposure
    total = len(cohort.table.index)
    steps = [("In the data", total)]
    steps += [(f"Missing {name}", count) for name, count in cohort.gaps.items()]
    steps.append(("Dropped for a missing value or a sampling weight of 0", total - cohort.n))
    if cohort.n > result.n:
        steps.append(("Trimmed, or in a subgroup that could not be analysed", cohort.n - result.n))
    steps.append(("Analysed", result.n))
    for level in range(len(exposure.levels)):
        count = sum(int(stage.study.sample.counts[level]) for _, stage in result._stages())
        steps.append((f"Analysed, with {exposure.describe(level)}", count))
    return Document("", grids=[Grid("", ["step", "rows"], [[step, f"{count:,}"] for step, count in steps], "lr")])


def sensitivity(result: Result) -> list[str | Document]:
    if result._scale is None:
        return ["An E-value needs a contrast, and this is a table of average potential outcomes."]
    rows = [
        [record["estimator"], ", ".join(filter(None, [record["contrast"], record["_where"]]))]
        + [fixed(value, 2) for value in values]
        for record, values in zip(result._records, result.evalue().to_numpy()[:, -3:], strict=True)
    ]
    headers = ["estimator", "contrast", "as a risk ratio", "E-value", "E-value of the nearer limit"]
    words = (
        "The E-value is the least risk ratio that an unmeasured confounder would need, with both the exposure and the "
        "outcome, to explain the estimate away. A value of 1 for the limit means that the interval already includes no "
        "effect. Differences of means and odds ratios are converted to risk ratios approximately."
    )
    return [words, Document("", grids=[Grid("", headers, rows, "llrrr")])]


def assumptions(result: Result, balance: Balance, overlap: Overlap) -> Document:
    """The five that Moodie's lecture lists."""
    table, groups = balance.tidy(), overlap.tidy()
    measure = "smd" if "smd" in table else "correlation"
    worst = table[measure].abs().groupby(table["estimator"], sort=False).max().drop_duplicates()
    largest = ", ".join(f"{value:.2f} ({label})" for label, value in worst.items()) or "not defined"
    weighted = groups[groups["estimator"] != "unadjusted"]
    positivity = f"Scores run from {groups['min_score'].min():.3g} to {groups['max_score'].max():.3g}."
    if len(weighted):
        least = weighted.loc[weighted["ess"].idxmin()]
        positivity += f" The smallest effective sample size of a group is {least['ess']:,.0f} ({least['estimator']})."
    if any("Poor overlap" in note.text for note in result.notes):
        positivity += " Overlap is poor."
    cluster = result._cohort.name_of("cluster")
    variables = counted(len(result._cohort.formulas.propensity_terms.inputs), "variable")
    rows = [
        [
            "Correct models",
            f"The largest absolute {'SMD' if measure == 'smd' else measure} is {largest}; up to {IMBALANCE} is "
            "usually taken as balanced.",
            "Whether terms that were not checked are balanced. Estimators can agree and all be wrong.",
        ],
        [
            "No unmeasured confounding",
            f"{variables} entered the score. The E-value says how strong a missing one would have to be.",
            "Whether one exists. That takes knowledge of the subject.",
        ],
        [
            "No interference",
            f"Intervals allow for dependence within {cluster}."
            if cluster
            else "Nothing. Rows are taken as independent.",
            "Whether one person's exposure changes another's outcome.",
        ],
        ["Positivity", positivity, "Whether people unlike those in the sample could have had every exposure."],
        [
            "A well-defined exposure",
            "Nothing.",
            f"Whether one value of {result._cohort.exposure.label} hides versions with different effects.",
        ],
    ]
    return Document("", grids=[Grid("", ["assumption", "what the data say", "what they cannot say"], rows, "lll")])


def methods(result: Result) -> str:
    cohort, subgroup = result._cohort, next(result._stages())[0]
    exposure, estimates = (cohort.exposure, [(label, e) for _, label, e in result._estimates() if e.kind != "none"])
    model = {"binary": f"{result._question.link.link} model", "multi": "multinomial logit model"}.get(
        exposure.kind, "normal linear model"
    )
    score = f"was estimated by maximum likelihood from the {model} {cohort.formulas.propensity_text}"
    if cohort.known_scores is not None:
        score = "was supplied and held fixed"
    measure = "standardised differences (Austin 2009)" if exposure.levels else "correlations with the dose"
    cited = []
    for label, estimator in subgroup.estimators.items():
        citation = estimator.citation if exposure.levels else _DOSE_CITATIONS.get(estimator.name, estimator.citation)
        cited.append(f"{label} ({citation})" if citation else label)
    by_kind = {e.kind: list(dict.fromkeys(k for k, other in estimates if other.kind == e.kind)) for _, e in estimates}
    commonest = max(by_kind, key=lambda kind: len(by_kind[kind]), default=None)
    intervals = [
        _INFERENCE[kind] + f" for {', '.join(labels)}" * (kind != commonest)
        for kind, labels in sorted(by_kind.items(), key=lambda item: item[0] != commonest)
    ]
    widened = ", ".join(dict.fromkeys(label for label, estimate in estimates if estimate.widened))
    options = {
        "weights": "Sampling weights ({}) entered every fit and mean.",
        "cluster": "Rows with the same {} were treated as one cluster.",
        "by": "Every model was fitted separately for each value of {}.",
    }
    sentences = [
        f"We analysed {counted(result.n)} with complete data.",
        f"The propensity score (Rosenbaum and Rubin 1983) {score}.",
        *(note.text for note in result.notes if "Trimmed " in note.text),
        f"We estimated the {result._estimand_text()}, by {', '.join(cited)}.",
        *(sentence.format(name) for option, sentence in options.items() if (name := cohort.name_of(option))),
        f"The {100 * result.conf_level:g}% intervals come from {', and from '.join(intervals)}." * bool(intervals),
        f"Those of {widened} were widened by the variance expected of heavily weighted rows that the sample lacks."
        * bool(widened),
        f"Balance was judged by {measure}"
        + ", and sensitivity to unmeasured confounding by the E-value (VanderWeele and Ding 2017)" * bool(result._scale)
        + ".",
    ]
    return " ".join(filter(None, sentences))


def references(methods: str) -> list[str]:
    return [f"{short[:-5]} ({short[-4:]}). {rest}" for short, rest in REFERENCES.items() if short in methods]


def versions(result: Result) -> str:
    packages = ", ".join(f"{name} {version(name)}" for name in ("psformula", "formulaic", "numpy", "pandas", "scipy"))
    return f"Python {platform.python_version()}, {packages}. Seed {result.seed}."
