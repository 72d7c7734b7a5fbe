"""The report's table of what the analysis assumes, and of what the data can and cannot say of each."""

from collections.abc import Iterator

from psformula.analysis.counts import arm_outcomes
from psformula.analysis.findings import Findings
from psformula.analysis.inspection import BalanceTable, OverlapTable
from psformula.diagnostics.balance import IMBALANCE
from psformula.errors import counted
from psformula.render.document import Document, Grid
from psformula.render.header import censoring_model
from psformula.study.selection import gaps_text


def assumptions(result: Findings, balance: BalanceTable, overlap: OverlapTable) -> Document:
    """The five that Moodie's lecture lists, and those that follow-up and gaps add."""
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
    course = result.analysis.plan.course
    sides = course.scores if course else [result.analysis.plan.study.terms]
    variables = counted(len({name for side in sides for name in side.inputs}), "variable")
    measured = f"{variables} entered the score{'s' * bool(course)}."
    if result.analysis.plan.request.scores is not None:
        measured = "The scores were supplied."
    rows = [
        [
            "Correct models",
            f"The largest absolute {'SMD' if measure == 'smd' else measure} is {largest}; up to {IMBALANCE} is "
            "usually taken as balanced.",
            "Whether terms that were not checked are balanced. Estimators can agree and all be wrong.",
        ],
        [
            "No unmeasured confounding",
            f"{measured} The E-value says how strong a missing confounder would have to be.",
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
        *_of_follow_up(result),
        *_of_gaps(result),
    ]
    return Document("", grids=[Grid("", ["assumption", "what the data say", "what they cannot say"], rows, "lll")])


def _of_follow_up(result: Findings) -> Iterator[list[str]]:
    analysis, outcome = result.analysis, result.outcome
    primary = analysis.estimators[analysis.primary]
    is_modelled = primary.models_censoring(next(analysis.stages())[1])
    given = ", given the covariates of its outcome model" * primary.support.reads_covariates
    how = f"The primary estimator takes it to be unrelated to the outcome within each arm{given}."
    if is_modelled and censoring_model(result):
        how = f"It was modelled by {censoring_model(result)}."
    if not outcome.is_mean or outcome.seen is not None:
        arms = [arm for part, _ in analysis.stages() for arm in arm_outcomes(part, analysis.primary)]
        lost = sum(arm.get("censored", arm.get("missing", 0)) for arm in arms)
        when = "lack the outcome" if outcome.is_mean else "were censored before the last horizon"
        yield [
            "Independent censoring",
            f"{counted(round(lost))} {when}. " * bool(lost and not analysis.plan.course) + how,
            "Whether those who were lost differ in their outcomes from like people who stayed.",
        ]
    if outcome.has_delayed_entry:
        yield [
            "Independent entry",
            how,
            "Whether those who entered late differ in risk from like people who entered early.",
        ]


def _of_gaps(result: Findings) -> Iterator[list[str]]:
    analysis, rows = result.analysis, result.analysis.plan.study.rows
    if analysis.completed:
        yield [
            "Missing at random",
            f"Gaps were imputed, {len(analysis.completed)} times.",
            "Whether a value is missing because of what it is, given all else that is known.",
        ]
    if rows.unfilled:
        yield [
            "Missing values did not guide the exposure",
            f"The gaps in {', '.join(rows.unfilled)} have indicators.",
            "Whether whoever chose the exposure knew those values.",
        ]
    if rows.gaps:
        yield [
            "Complete rows stand for the rest",
            f"Rows were dropped for missing values ({gaps_text(rows.gaps)}).",
            "Whether being complete depends on the outcome, or the effect differs in the rows that were dropped.",
        ]
