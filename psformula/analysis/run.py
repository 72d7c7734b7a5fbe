"""Running a plan: the study of all its rows, or of each subgroup, screened and then estimated."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from psformula import limits
from psformula.analysis.plan import Plan
from psformula.analysis.unused import unused_by
from psformula.diagnostics.follow_up import mark_follow_up
from psformula.diagnostics.learning_curve import mark_unsettled
from psformula.diagnostics.marks import impossible_average
from psformula.diagnostics.residual_bias import residual_bias
from psformula.diagnostics.screening import Screen, balance_note, sample_notes, screen
from psformula.errors import PsformulaError, label_of
from psformula.estimators.base import Estimator, ImpliesWeights, Matcher
from psformula.estimators.catalogue import CATALOGUE, WITHOUT_A_DENSITY, version_for
from psformula.inference.estimate import Estimate
from psformula.inference.estimation import estimate_all
from psformula.inference.pooling import over_splits, pooled_notes
from psformula.notes import Note
from psformula.numerics.autodiff import raw, trace
from psformula.study.outcome import Outcome
from psformula.study.request import Request
from psformula.study.sampling import child_seed
from psformula.study.stage import Stage
from psformula.study.stages import stage_of
from psformula.study.study import Study
from psformula.study.survival.outcome import Risk
from psformula.study.trimming import trimmed

#: The codes of the notes that poor overlap brings with it.
SYMPTOMS_OF_POOR_OVERLAP = ("balance", "widened", "strata")


@dataclass(frozen=True)
class Part:
    """One subgroup's analysis. `value` is that of the `by` column, and `where` says so; both are empty without one."""

    study: Study | None = None
    outcome: Outcome | None = None
    estimators: Mapping[str, Estimator] = field(default_factory=dict)
    estimates: Mapping[str, Estimate] = field(default_factory=dict)
    notes: tuple[Note, ...] = ()
    value: Any = None
    where: str = ""
    #: Why it has no study, if it could not be analysed.
    failure: PsformulaError | None = None
    #: For a time to event, `outcome` and `estimates` are those at the last horizon, and these at the others.
    earlier: tuple[tuple[Outcome, Mapping[str, Estimate]], ...] = ()

    #: This subgroup in each completed data set, if there are several.
    completed: Sequence["Part"] = ()
    #: Whether the exposure is a dose that is plainly not normal, given the covariates.
    lacks_density: bool = False

    def gives_averages(self, label: str) -> bool:
        return bool(self.outcome and self.outcome.has_averages and self.estimators[label].support.averages)

    def at_each_time(self) -> list["Part"]:
        return [*(replace(self, outcome=outcome, estimates=estimates) for outcome, estimates in self.earlier), self]


@dataclass(frozen=True)
class Analysis:
    plan: Plan
    parts: list[Part]
    #: The analysis of each completed data set, if this is their pooling.
    completed: Sequence["Analysis"] = ()

    def stages(self) -> Iterator[tuple[Part, Stage]]:
        """The parts that could be analysed, each with its full data's stage."""
        return ((part, stage_of(part.study, part.outcome)) for part in self.parts if part.study is not None)

    @property
    def n(self) -> int:
        return sum(part.study.n for part in self.parts if part.study is not None)

    @property
    def estimators(self) -> Mapping[str, Estimator]:
        return next(part.estimators for part in self.parts if part.study is not None)

    @cached_property
    def primary(self) -> str:
        """It follows from the question, the exposure and the covariates, and never from an estimate."""
        selection, parts = self.plan.selection, [part for part in self.parts if part.study is not None]
        if any(each.lacks_density for part in parts for each in part.completed or [part]):
            solved = [label for label in self.estimators if not any(part.estimates[label].failure for part in parts)]
            # Balancing moments is right for an outcome that is linear in the covariates, as no risk or rate is.
            is_linear = self.plan.outcome is None or self.plan.outcome.family.linear
            choices = WITHOUT_A_DENSITY if is_linear else ("regression", *WITHOUT_A_DENSITY)
            selection = selection.preferring([label for label in choices if label in solved])
        return selection.primary(list(self.estimators))

    @property
    def notes(self) -> list[Note]:
        """The remarks on the whole table."""
        own = (n._replace(text=f"Where {p.where}: {n.text}") if p.where else n for p in self.parts for n in p.notes)
        failures = (Note("failure", " ".join(part.failure.args), warn=True) for part in self.parts if part.failure)
        return list(dict.fromkeys([*self.plan.notes, *own, *failures]))


def run(plan: Plan, design: Analysis | None = None) -> Analysis:
    request, whole, by = plan.request, plan.study, plan.study.rows.group("by")
    studies = {part.value: part.study for part in design.parts} if design else {}

    def part(code: int) -> Part:
        with whole.rows.explaining_errors():
            if (fitted := studies.get(by and (by.levels or ())[code])) is not None:
                study = fitted.reading(whole.rows if fitted.n == whole.n else whole.rows.take(fitted.rows.numbers))
            else:
                study = whole if by is None else whole.take(np.flatnonzero(by.data == code))
                study = study if request.trim is None else trimmed(study, request.trim)
            if plan.outcome is None:
                return _design(study)
            own = request if by is None else replace(request, seed=child_seed(request.seed, code))
            return _over_splits([_estimated(plan, own, split, plan.outcome.on(split)) for split in study.splits()])

    with _jobs(request.n_jobs):
        if by is None:
            return Analysis(plan, [part(0)])
        name = whole.rows.roles["by"]
        limits.SUBGROUPS.check(len(by.levels or ()), f"by={name!r}")
        parts = [
            _subgroup(partial(part, code), _where(plan, name, value), value)
            for code, value in enumerate(by.levels or ())
        ]
    _require_some_subgroup(parts, plan.selection.named)
    return Analysis(plan, parts)


def _over_splits(parts: list[Part]) -> Part:
    """Diagnostics are those of the first split."""
    if len(parts) == 1:
        return parts[0]
    estimates = {label: over_splits([part.estimates[label] for part in parts]) for label in parts[0].estimates}
    return replace(parts[0], estimates=estimates, notes=tuple(pooled_notes(part.notes for part in parts)))


def _require_some_subgroup(parts: list[Part], named: bool) -> None:
    """What fails in every subgroup is an error: the whole analysis, or an estimator that was `named`."""
    analysed = [part for part in parts if part.failure is None]
    if not analysed and parts[0].failure:
        raise parts[0].failure
    for label, estimate in analysed[0].estimates.items() if named else ():
        if estimate.failure and all(part.estimates[label].failure for part in analysed):
            raise _in_subgroup(estimate.failure, analysed[0].where)


def _jobs(n_jobs: int | None) -> Any:
    """Whatever runs in parallel, such as a search for neighbours, asks joblib how far to spread."""
    if n_jobs is None:
        return nullcontext()
    import joblib

    return joblib.parallel_config(n_jobs=n_jobs)


def _where(plan: Plan, by: str, value: Any) -> str:
    parts = {by: value} if plan.subgroup_parts is None else {k: v[value] for k, v in plan.subgroup_parts.items()}
    return ", ".join(f"{name} = {label_of(own)}" for name, own in parts.items())


def _subgroup(analysed: Callable[[], Part], where: str, value: Any) -> Part:
    """One that fails keeps its place."""
    try:
        return replace(analysed(), value=value, where=where)
    except PsformulaError as error:
        return Part(value=value, where=where, failure=_in_subgroup(error, where))


def _in_subgroup(error: PsformulaError, where: str) -> PsformulaError:
    return PsformulaError(f"Where {where}: {error.args[0]}", *error.args[1:])


def _design(study: Study) -> Part:
    stage = stage_of(study, None)
    ipw, (notes, marks) = version_for(CATALOGUE["ipw"], type(study.exposure)), screen(stage, weighs=True)
    screened = [*notes, *(mark.note for mark in marks if mark.note.warn)]
    return Part(study, None, {"ipw": ipw}, notes=(*study.notes, *study.model_notes, *sample_notes(stage), *screened))


def _estimated(plan: Plan, request: Request, study: Study, outcome: Outcome) -> Part:
    study.encoder.columns(outcome.formula.terms)  # A faulty formula is an error, whoever would use it.
    full = stage_of(study, outcome)
    estimators, left_out = plan.selection.applicable(full, for_intervals=True)
    if request.matched and outcome.seen is not None:  # Often only the matched were followed up.
        outcome.sought = 1.0 * (next(iter(estimators.values())).implied_weights(full) > 0)[None]  # type: ignore[attr-defined]
    matchers = [estimator for estimator in estimators.values() if isinstance(estimator, Matcher)]
    if isinstance(outcome, Risk) and not outcome.horizons and plan.selection.named and matchers:
        outcome = outcome.as_far_as(study, [matcher.implied_weights(full) > 0 for matcher in matchers])
        full = stage_of(study, outcome)
    supports, screened = [estimator.support for estimator in estimators.values()], Screen()
    with trace(study.sampling.weights) as weights:
        stage = full.under(weights, score_known=request.inference == "naive")
        if any(support.needs_overlap for support in supports) or study.target.overlap:
            screened = screen(stage, any(support.weighting == "inverse" for support in supports))
        tables = estimate_all(stage, estimators, request, plan.selection.named)
        model_notes = [*study.model_notes, *outcome.models.notes, *stage.model_notes]
        at_times = list(zip(stage.at_each_time(), tables, strict=True))
        for label, estimator in estimators.items():
            _annotate([(own, table[label]) for own, table in at_times], estimator, request, screened)
        if not outcome.is_mean:
            mark_follow_up(at_times, estimators)
        if study.learning is not None and not study.learning.split:
            mark_unsettled(stage, plan.outcome, estimators, tables[-1])  # type: ignore[arg-type]
        estimates, primary = tables[-1], plan.selection.primary(list(estimators))
        if not outcome.has_averages and not estimates[primary].has_failed:
            model_notes += full.notes_on(_all_weights(estimators[primary], stage), estimates[primary].means)
    notes = [*study.notes, *left_out, *model_notes, *sample_notes(full), *screened.notes]
    if request.draws is not None and not any(estimate.is_drawn for estimate in estimates.values()):
        notes.append(
            Note("unused", '`draws` is not used: no row is drawn at random. For that, pass inference="bootstrap".')
        )
    earlier = tuple((own.outcome, table) for own, table in at_times[:-1])
    lacks_density = any(mark.of_density for mark in screened.marks)
    return Part(study, outcome, estimators, estimates, tuple(notes), earlier=earlier, lacks_density=lacks_density)


def _all_weights(estimator: Estimator, stage: Stage) -> np.ndarray:
    """Those under which the arms are compared. A regression has none, and the score's stand in."""
    balancing: Any
    if isinstance(estimator, ImpliesWeights):
        balancing = estimator.implied_weights(stage)
    else:
        balancing = raw(stage.balancing)[0] if estimator.support.adjusts else 1
    return stage.study.sampling.weights[0] * balancing


def _annotate(at_times: list[tuple[Stage, Estimate]], estimator: Estimator, request: Request, screened: Screen) -> None:
    found = [(stage, estimate) for stage, estimate in at_times if not estimate.has_failed]
    remarks = [*unused_by(estimator, found[0][0], request), *comparison_notes(found[0][0], estimator)] if found else []
    for stage, estimate in found:
        marks = [mark.note for mark in screened.marks if mark.falls_on(estimator, estimate.estimand)]
        if marks and screened.has_poor_overlap:  # That explains whatever else is amiss, so it is said alone.
            estimate.notes = [
                *marks,
                *(n for n in [*estimate.notes, *remarks] if n.code not in SYMPTOMS_OF_POOR_OVERLAP),
            ]
        else:
            estimate.notes += marks
            if estimator.support.averages and stage.outcome.has_averages:
                estimate.notes += impossible_average(stage, estimate.means)
            estimate.notes += [*residual_bias(stage, estimator, estimate), *remarks]
        if request.trim is not None:
            estimate.estimand += " (trimmed)"
        if request.learners and request.learners.clip and estimator.uses_score:
            estimate.estimand += " (clipped)"
        if estimate.draws is not None and request.learners and estimator.support.learners:
            estimate.notes.append(Note("interval", "The learners' predictions stay as they are in every replicate."))


def comparison_notes(stage: Stage, estimator: Estimator) -> list[Note]:
    """Whether strata or matches leave the groups unlike."""
    if estimator.support.weighting != "like rows" or not isinstance(estimator, ImpliesWeights):
        return []
    weights = np.ravel(raw(stage.followed(estimator.implied_weights(stage))))
    runs_short = isinstance(estimator, Matcher) and estimator.uses_each_row_once
    return balance_note(stage, weights, estimator.name, "a narrower caliper, replacement, or " * runs_short)
