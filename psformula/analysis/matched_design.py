"""The plan of an analysis whose design is a matched sample: the same match, with the outcome formula's covariates."""

from dataclasses import replace

import numpy as np

from psformula.analysis.plan import Plan
from psformula.analysis.run import Analysis
from psformula.errors import PsformulaError, counted, listing, require
from psformula.estimators.base import Estimator, Matcher
from psformula.estimators.catalogue import Selection
from psformula.estimators.matching.adjusted import RegressionInMatchedSample, ScoreAdjusted
from psformula.estimators.matching.sample import InMatchedSample, Kept, score_logits
from psformula.study.outcome_models import OutcomeModels
from psformula.study.request import DESIGN, Request

PLAIN, ADJUSTED = "matching", "matching_adjusted"
#: The options of a design that change no match.
_FREE = ("cluster", "survey_strata", "reference", "missing")


def matcher_of(design: Analysis) -> Matcher:
    matcher = next(iter(design.estimators.values()))
    assert isinstance(matcher, Matcher)
    return matcher.matcher if isinstance(matcher, InMatchedSample) else matcher


def matched_request(request: Request, design: Analysis) -> Request:
    """The request for a `design`'s own match. Its `estimators` go by the labels asked for, or else by "" alone."""
    asked = [request.estimators] if isinstance(request.estimators, str) else request.estimators or [""]
    is_valid = isinstance(asked, list | tuple) and all(label in (PLAIN, ADJUSTED, "") for label in asked)
    wanted = (
        f'none with a matched sample, or "{PLAIN}" or "{ADJUSTED}". To set matching beside others, pass the design '
        "that it came from"
    )
    require(is_valid, "estimators", request.estimators, wanted)
    for name in (name for name in DESIGN if name not in _FREE and getattr(request, name) is not None):
        is_its_own = name == "weights" and request.weights == "match_weight"
        require(not is_its_own, name, "match_weight", "no `weights`: a matched sample's own are used already")
        made_with = getattr(design.plan.request, name) or (name == "estimand" and design.plan.study.target.name)
        same = name != "scores" and getattr(request, name) == made_with
        require(same, name, getattr(request, name), "it before matching, to propensity(): it would change the match")
    seed = design.plan.request.seed
    is_same_split = not design.plan.study.learns_score or request.seed == seed
    require(is_same_split, "seed", request.seed, f"none, or the design's, {seed}: other folds would change the match")
    request = replace(request, estimators=dict.fromkeys(asked, matcher_of(design)), matched=True)
    exposure, target = design.plan.study.exposure, design.plan.study.target
    if request.reference is None or target.focal is None:
        return request
    # By default the treated are those who are not the reference. Here they stay those for whom the match was made.
    return replace(request, focal=exposure.levels[target.focal if target.name == "ATT" else 1 - target.focal])


def in_matched_sample(plan: Plan, design: Analysis, same_data: bool) -> Plan:
    """Unmatched rows may lack the outcome. Matched rows may only with ``missing="drop"``, and all are matched anew."""
    assert plan.outcome is not None
    matcher, kept = matcher_of(design), None
    lost = np.setdiff1d(design.plan.study.rows.positions, plan.study.rows.positions, assume_unique=True)
    if same_data and len(lost):
        kept = _kept(design, matcher)
        if (gaps := int(np.count_nonzero(kept.weights[lost]))) or plan.request.trim is not None:
            if plan.request.missing != "drop":
                raise PsformulaError(
                    "The matched sample cannot be analysed as it is.",
                    f"The analysis lacks {listing(plan.study.rows.gaps, quote=False)} in "
                    f"{counted(gaps, 'matched row') if gaps else 'rows that set the trimming'}.",
                    'Pass missing="drop" to drop those rows and match again or, for gaps in the outcome, censoring=.',
                )
            kept = None
    notes = [
        note._replace(text=f"{note.text} The rows were then matched again.") if note.code == "refit" else note
        for note in plan.notes
        if not (kept and note.code in ("refit", "dropped"))
    ]
    return replace(plan, selection=_selection(plan, matcher, kept), notes=notes)


def _selection(plan: Plan, matcher: Matcher, kept: Kept | None) -> Selection:
    """The match as the outcome formula describes it and, where a plain difference is apt to be biased, adjusted."""
    assert plan.outcome is not None
    rows: dict[str, Estimator] = {PLAIN: InMatchedSample(matcher, kept) if kept else matcher}
    if not OutcomeModels(plan.study, plan.outcome.formula).is_bare:
        rows[PLAIN] = RegressionInMatchedSample(matcher, kept)
    elif plan.outcome.has_delayed_entry:
        rows[ADJUSTED] = RegressionInMatchedSample(matcher, kept)
    elif matcher.uses_each_row_once:
        rows[ADJUSTED] = ScoreAdjusted(matcher, kept)
    asked = [label for label in plan.selection.estimators if label] or list(rows)
    wanted = f'"{PLAIN}": "{ADJUSTED}" is for matching without replacement, and an outcome formula with no covariates'
    require(set(asked) <= set(rows), "estimators", asked, wanted)
    return Selection({label: rows[label] for label in asked}, named=True, preferred=(ADJUSTED,))


def _kept(design: Analysis, matcher: Matcher) -> Kept:
    weights, (sets, subgroups) = np.zeros(size := len(design.plan.table.index)), np.full((2, size), -1)
    remarks, logits = {}, np.zeros((len(design.plan.study.exposure.arms) - 1, size))
    for number, (_, stage) in enumerate(design.stages()):
        positions, own = stage.study.positions, matcher.sets(stage)
        weights[positions], subgroups[positions] = matcher.implied_weights(stage), number
        sets[positions], remarks[number] = -1 if own is None else own, matcher.remarks(stage)
        logits[:, positions] = score_logits(stage)
    return Kept(weights, sets if sets.max() >= 0 else None, remarks, subgroups, logits)
