"""Which learners the user asked for, and how to cross-fit them."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, NamedTuple

from psformula import limits
from psformula.errors import PsformulaError, is_number, require, require_whole
from psformula.study.learning.protocol import offers

AUTO = "auto"


@dataclass(frozen=True)
class Learners:
    """Machine-learned models for ``learners=``. Each row is predicted by fits that never saw it.

    Parameters
    ----------
    score : classifier or "auto", optional
        Anything with scikit-learn's ``fit`` and ``predict_proba``. Left out, the score stays parametric.
    outcome : regressor or "auto", optional
        It is fitted in each arm, and may be a classifier if the outcome is binary. Left out, it stays parametric.
    folds : int or str
        How many parts the rows are split into, or a column that names each row's.
    repeats : int
        How many random splits to pool.
    clip : float, optional
        Keep the learned scores between this and 1 minus this.
    """

    score: Any = None
    outcome: Any = None
    folds: int | str = 5
    repeats: int = 1
    clip: float | None = None

    def __post_init__(self) -> None:
        require(self.score is not None or self.outcome is not None, "score", None, "a learner for it or for `outcome`")
        for role, method in (("score", "predict_proba"), ("outcome", "predict")):
            _check_learner(role, getattr(self, role), method)
        require_whole("repeats", self.repeats, 1)
        if isinstance(self.folds, str):
            require(self.repeats == 1, "repeats", self.repeats, "it only with a number of folds: a column is one split")
        else:
            require_whole("folds", self.folds, 2)
            limits.SPLITS.check(self.folds * self.repeats)
        valid = self.clip is None or (is_number(self.clip) and 0 < self.clip < 0.5 and self.score is not None)
        require(valid, "clip", self.clip, "a number between 0 and 0.5, and only with a learner for `score`")


def _check_learner(role: str, learner: Any, method: str) -> None:
    if learner is None or is_auto(learner):
        return
    require(not isinstance(learner, type), role, learner, "the learner with its parentheses, as in Ridge()")
    require(hasattr(learner, "fit"), role, learner, '"auto", or a learner with scikit-learn\'s fit and predict')
    if not offers(learner, method):
        raise PsformulaError(
            f"The learner for `{role}` has no {method}.",
            f"Found {name_of(learner)}.",
            "Give a classifier that has one, or wrap this one in sklearn.calibration.CalibratedClassifierCV."
            if role == "score"
            else "Give a regressor.",
        )


def is_auto(learner: Any) -> bool:
    return isinstance(learner, str) and learner == AUTO


def name_of(learner: Any) -> str:
    if is_auto(learner):
        return "a stack of penalised linear models and gradient boosting"
    return type(learner.steps[-1][1] if hasattr(learner, "steps") else learner).__name__


def read_learners(given: Any) -> Learners | None:
    if given is None:
        return None
    require(
        is_auto(given) or isinstance(given, Learners), "learners", given, '"auto", or psf.Learners(score=, outcome=)'
    )
    if find_spec("sklearn") is None:
        raise PsformulaError(
            "Learners need scikit-learn.", "It is not installed.", 'Run: pip install "psformula[learners]"'
        )
    return Learners(AUTO, AUTO) if is_auto(given) else given


class Learning(NamedTuple):
    """One of the `learners`' splits."""

    learners: Learners
    seed: int
    split: int = 0
    #: Whether the learners get only half as many rows, to show how much they gain from the rest.
    halved: bool = False
