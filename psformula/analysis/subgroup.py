"""The analysis of one set of rows: the whole cohort, or one subgroup of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from psformula import limits
from psformula.analysis.unused import unused_by
from psformula.diagnostics import screening
from psformula.diagnostics.overlap import strains
from psformula.errors import Note, PsformulaError
from psformula.estimators.base import Estimator
from psformula.estimators.catalogue import CATALOGUE, Selection
from psformula.formula.cohort import Cohort
from psformula.formula.sample import Sample
from psformula.inference.automatic import is_thin
from psformula.inference.contrasts import Comparison
from psformula.inference.estimates import Estimate, Estimation, Settings
from psformula.models.autodiff import raw, trace
from psformula.study.positivity import check_positivity
from psformula.study.stage import Stage
from psformula.study.study import Question, Study
from psformula.study.trimming import Trim, trimmed


@dataclass
class Subgroup:
    """`value` is that of the `by` column. `study` is None where the subgroup could not be analysed."""

    value: Any
    study: Study | None
    estimators: dict[str, Estimator] = field(default_factory=dict)
    estimates: dict[str, Estimate] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)
    failure: PsformulaError | None = None


def by_subgroup(
    cohort: Cohort, question: Question, trim: Trim | None, analyse: Callable[[Study], Subgroup], strict: bool
) -> list[Subgroup]:
    """`analyse` on each subgroup's own study. Unless `strict`, one that fails keeps its place."""

    def run(rows: np.ndarray | None) -> Subgroup:
        with cohort.explaining_errors():
            study = Study(Sample(cohort, rows), question)
            return analyse(study if trim is None else trimmed(study, trim))

    by = cohort.group("by")
    if by is None:
        return [run(None)]
    limits.SUBGROUPS.check(len(by.levels or ()), f"by={cohort.name_of('by')!r}")
    subgroups = []
    for code, value in enumerate(by.levels or ()):
        try:
            subgroups.append(run(np.flatnonzero(by.data == code)))
        except PsformulaError as error:
            problem, *rest = error.args
            failure = PsformulaError(f"Where {cohort.name_of('by')} = {value!r}: {problem}", *rest)
            if strict:
                raise failure from None
            subgroups.append(Subgroup(value, None, failure=failure))
        subgroups[-1].value = value
    if all(subgroup.failure for subgroup in subgroups):
        raise subgroups[0].failure  # type: ignore[misc]
    return subgroups


def _screen(stage: Stage, weights: bool) -> tuple[float, bool, list[Note]]:
    """Refuse data without overlap. Else: the least effective arm size, whether overlap is poor, and notes."""
    check_positivity(stage)
    found = strains(stage)
    strain = screening.poor_overlap(stage, found)
    notes = [screening.overlap_note(stage, strain, found)] if strain and (weights or stage.study.discrete) else []
    notes += screening.small_overlap_population(stage, found)
    if weights:
        notes += screening.balance_note(stage, raw(stage.balancing)[0], "weighting")
    return min(min(arm.effective, arm.expected) for arm in found), strain is not None, notes


def design(study: Study) -> Subgroup:
    stage = Stage(study)
    notes = _screen(stage, weights=True)[-1]
    return Subgroup(
        None, study, {"ipw": CATALOGUE["ipw"]}, notes=[*study.notes, *screening.sample_notes(stage), *notes]
    )


def analyse(
    study: Study, selection: Selection, comparisons: Sequence[Comparison], settings: Settings, was_trimmed: bool
) -> Subgroup:
    study.sample.columns(study.cohort.formulas.outcome_terms)  # A faulty formula is an error, whoever would use it.
    if (by := study.cohort.group("by")) is not None:
        stream = np.random.SeedSequence(settings.seed, spawn_key=(int(by.data[study.sample.rows[0]]),))
        settings = settings._replace(seed=int(stream.generate_state(1)[0]))
    estimators, strict = selection.applicable(study)
    supports = [estimator.support_in(study) for estimator in estimators.values()]
    with trace(study.weights) as weights:
        stage = Stage(study, weights, score_known=settings.inference == "naive")
        effective, poor_overlap = np.inf, False
        notes = screening.sample_notes(stage)
        if any(support.needs_overlap for support in supports) or study.question.target.overlap:
            effective, poor_overlap, more = _screen(stage, any(s.inverse_weights for s in supports))
            notes += more
        estimates = Estimation(stage, comparisons, settings).run(
            estimators, strict, lambda e: is_thin(study, e.support_in(study), effective, poor_overlap)
        )
        for (label, estimate), support in zip(estimates.items(), supports, strict=True):
            if np.isnan(estimate.values).any():
                continue
            estimate.marked = poor_overlap and support.fails_under_poor_overlap(study)
            if estimate.marked:
                estimate.notes.append(screening.mark(study))
            estimate.notes += unused_by(estimators[label], study)
            if support.compares_like_rows:
                estimate.notes += screening.comparison_note(stage, estimators[label])
            if was_trimmed:
                estimate.estimand += " (trimmed)"
            if study.clusters is None:
                estimate.influence = None
    if settings.draws_given and all(e.draws is None or e.kind == "jackknife" for e in estimates.values()):
        notes.append(Note('`draws` is not used: no row is drawn at random. For that, pass inference="bootstrap".'))
    return Subgroup(None, study, estimators, estimates, [*study.notes, *notes])
