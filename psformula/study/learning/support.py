"""What learners cannot be combined with."""

from typing import Any

from psformula.errors import PsformulaError
from psformula.formula.formulas import Formulas
from psformula.study.exposure import Exposure
from psformula.study.request import Request


def require_supported(request: Request, formulas: Formulas, exposure: Exposure, outcome: Any) -> None:
    of_score, of_outcome = (learner is not None for learner in (request.learners.score, request.learners.outcome))
    family = request.family and request.family.name
    unsupported = {
        "a dose": not exposure.levels,
        "a time to event or a rate": outcome is not None and not (outcome.is_mean and outcome.predicts_as_fitted),
        "`censoring`": outcome is not None and outcome.seen is not None,
        "`scores`, if the score is learned": of_score and request.scores is not None,
        "`link`, if the score is learned": of_score and request.link is not None,
        "an offset in a formula that is learned": (of_score and formulas.propensity_terms.offsets)
        or (of_outcome and outcome is not None and outcome.formula.offsets),
        f"the {family} `family`, if the outcome is learned": of_outcome
        and family not in (None, "gaussian", "binomial"),
    }
    if found := next((what for what, holds in unsupported.items() if holds), None):
        raise PsformulaError(
            f"`learners` cannot be combined with {found}.",
            "They are for an exposure with levels, and a numeric or binary outcome that every row has.",
            "Leave out one or the other.",
        )
