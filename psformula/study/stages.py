"""Which stage each kind of analysis needs."""

from psformula.study.histories.exposure import History
from psformula.study.histories.stage import HistoryStage
from psformula.study.learning.models import LearnedStage
from psformula.study.outcome import Outcome, Rate
from psformula.study.rates import RateStage
from psformula.study.stage import Stage
from psformula.study.study import Study
from psformula.study.survival.hazard_ratio import HazardStage
from psformula.study.survival.outcome import HazardRatio, Risk
from psformula.study.survival.stage import RiskStage

STAGES: dict[type, type[Stage]] = {Rate: RateStage, Risk: RiskStage, HazardRatio: HazardStage}


def stage_of(study: Study, outcome: Outcome | None) -> Stage:
    """That of the full data."""
    if isinstance(study.exposure, History):
        return HistoryStage(study, outcome)
    if outcome is not None and study.learns_outcome:
        return LearnedStage(study, outcome)
    return next((STAGES[kind] for kind in type(outcome).__mro__ if kind in STAGES), Stage)(study, outcome)
