"""The report's words. Every number in them comes from the result."""

import platform
from dataclasses import replace
from importlib.metadata import version

from psformula.analysis.findings import Findings, evalues
from psformula.analysis.inspection import BalanceTable, OverlapTable
from psformula.diagnostics.balance import IMBALANCE
from psformula.errors import counted
from psformula.render.document import Document, Grid, fixed
from psformula.render.header import arm_counts, estimand_text, result_header
from psformula.render.references import REFERENCES
from psformula.study.nuisance import BinaryModel, MultinomialModel, NormalModel

_INFERENCE = {
    "sandwich": "the sandwich variance of the stacked equations of all models (Stefanski and Boos 2002)",
    "bell_mccaffrey": "the stacked sandwich with a correction for leverage, and Student's t (Bell and McCaffrey 2002)",
    "mover": "Jeffreys limits for each mean at its effective sample size (Korn and Graubard 1998), combined by MOVER "
    "(Zou and Donner 2008)",
    "jackknife": "the jackknife, with every model refitted",
    "bootstrap": "percentiles of the bootstrap, with every model refitted (Efron 1979)",
    "bayesian_bootstrap": "percentiles of the Bayesian bootstrap (Rubin 1981)",
    "abadie_imbens": "Abadie and Imbens' variance",
    "matched_pairs": "the variance among matched sets",
    "posterior": "percentiles of the posterior",
    "naive": "a variance that treats the score as known",
}
_MODELS: dict[type, str] = {
    BinaryModel: "{} model",
    MultinomialModel: "multinomial logit model",
    NormalModel: "normal linear model",
}


def title(result: Findings) -> str:
    return f"The effect of {result.analysis.plan.study.exposure.label} on {result.outcome.label}"


def tables_of(document: Document) -> Document:
    return replace(document, title="", header=())


def question(result: Findings) -> list[str | Document]:
    plan, contrasts = result.analysis.plan, list(dict.fromkeys(row.contrast for row in result.rows))
    exposure = plan.study.exposure.label
    if result.outcome.contrasts.comparisons[0].labels[0] is None:
        setting = f"for each unit added to everyone's {exposure}"
    elif len(contrasts) > 4:
        setting = f"had everyone's {exposure} been set to each of {len(contrasts)} values"
    else:
        setting = f"had everyone's {exposure} been set to {', or to '.join(contrasts)}"
    trimmed = ", after trimming" * (plan.request.trim is not None)
    words = f"{result.outcome.quantity}, {setting}. The estimand is the {estimand_text(result.analysis)}{trimmed}."
    return [
        words,
        Document("", [(key, value) for key, value in result_header(result) if key not in ("Rows", "Estimand")]),
    ]


def flow(result: Findings) -> Document:
    rows, analysed = result.analysis.plan.study.rows, result.analysis.n
    steps = [("In the data", len(rows.table.index)), *((f"Missing {name}", count) for name, count in rows.gaps.items())]
    steps.append(("Dropped for a missing value or a sampling weight of 0", len(rows.table.index) - len(rows)))
    if len(rows) > analysed:
        steps.append(("Trimmed, or in a subgroup that could not be analysed", len(rows) - analysed))
    steps += [("Analysed", analysed), *((f"Analysed, with {arm}", n) for arm, n in arm_counts(result.analysis).items())]
    return Document("", grids=[Grid("", ["step", "rows"], [[step, f"{count:,}"] for step, count in steps], "lr")])


def sensitivity(result: Findings) -> list[str | Document]:
    if result.scale is None:
        return ["An E-value needs a contrast, and this is a table of average potential outcomes."]
    rows = [
        [row.estimator, ", ".join(filter(None, [row.contrast, row.where]))] + [fixed(value, 2) for value in values]
        for row, values in zip(result.rows, evalues(result).to_numpy()[:, -3:], strict=True)
    ]
    headers = ["estimator", "contrast", "as a risk ratio", "E-value", "E-value of the nearer limit"]
    words = (
        "The E-value is the least risk ratio that an unmeasured confounder would need, with both the exposure and the "
        "outcome, to explain the estimate away. A value of 1 for the limit means that the interval already includes no "
        "effect. Differences of means and odds ratios are converted to risk ratios approximately."
    )
    return [words, Document("", grids=[Grid("", headers, rows, "llrrr")])]


def assumptions(result: Findings, balance: BalanceTable, overlap: OverlapTable) -> Document:
    """The five that Moodie's lecture lists."""
    table, groups = balance.table, overlap.table
    measure = balance.measure
    worst = table[measure].abs().groupby(table["estimator"], sort=False).max().drop_duplicates()
    largest = ", ".join(f"{value:.2f} ({label})" for label, value in worst.items()) or "not defined"
    weighted = groups[groups["estimator"] != "unadjusted"]
    positivity = f"Scores run from {groups['min_score'].min():.3g} to {groups['max_score'].max():.3g}."
    if len(weighted):
        least = weighted.loc[weighted["ess"].idxmin()]
        positivity += f" The smallest effective sample size of a group is {least['ess']:,.0f} ({least['estimator']})."
    if any(note.code == "overlap" for note in result.analysis.notes):
        positivity += " Overlap is poor."
    cluster = result.analysis.plan.study.rows.roles.get("cluster")
    variables = counted(len(result.analysis.plan.study.terms.inputs), "variable")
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
            f"Whether one value of {result.analysis.plan.study.exposure.label} hides versions with different effects.",
        ],
    ]
    return Document("", grids=[Grid("", ["assumption", "what the data say", "what they cannot say"], rows, "lll")])


def methods(result: Findings) -> str:
    plan, (part, _) = result.analysis.plan, next(result.analysis.stages())
    estimates, model = (
        [(row.estimator, row.source) for row in result.rows if row.source.kind != "none"],
        plan.study.score_model,
    )
    score = "was supplied and held fixed"
    if name := _MODELS.get(type(model)):
        name = name.format(model.family.link)  # type: ignore[attr-defined]
        score = f"was estimated by maximum likelihood from the {name} {plan.formulas.propensity_text}"
    measure = "standardised differences (Austin 2009)" if plan.study.exposure.levels else "correlations with the dose"
    cited = [f"{label} ({e.citation})" if e.citation else label for label, e in part.estimators.items()]
    by_kind = {
        e.method: list(dict.fromkeys(k for k, other in estimates if other.method == e.method)) for _, e in estimates
    }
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
        f"We analysed {counted(result.analysis.n)} with complete data.",
        f"The propensity score (Rosenbaum and Rubin 1983) {score}.",
        *(note.text for note in result.analysis.notes if note.code == "trimming"),
        f"We estimated the {estimand_text(result.analysis)}, by {', '.join(cited)}.",
        *(sentence.format(name) for option, sentence in options.items() if (name := plan.study.rows.roles.get(option))),
        f"The {100 * result.conf_level:g}% intervals come from {', and from '.join(intervals)}." * bool(intervals),
        f"Those of {widened} were widened by the variance expected of heavily weighted rows that the sample lacks."
        * bool(widened),
        f"Balance was judged by {measure}"
        + ", and sensitivity to unmeasured confounding by the E-value (VanderWeele and Ding 2017)" * bool(result.scale)
        + ".",
    ]
    return " ".join(filter(None, sentences))


def references(methods: str) -> list[str]:
    return [f"{short[:-5]} ({short[-4:]}). {rest}" for short, rest in REFERENCES.items() if short in methods]


def versions(result: Findings) -> str:
    packages = ", ".join(f"{name} {version(name)}" for name in ("psformula", "formulaic", "numpy", "pandas", "scipy"))
    return f"Python {platform.python_version()}, {packages}. Seed {result.analysis.plan.request.seed}."
