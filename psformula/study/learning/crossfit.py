"""Predicting each fold from the others. Arrays are in the data's order, as the learners see them."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from psformula.errors import PsformulaError
from psformula.parallel import run_tasks
from psformula.study.learning.options import name_of
from psformula.study.learning.protocol import seeded, weighted


class Task(NamedTuple):
    """`classes` is the number of categories in `y`, or 0 for a quantity. Each of the `subsets` gets its own model."""

    role: str
    x: np.ndarray
    y: np.ndarray
    classes: int
    weights: np.ndarray | None
    folds: np.ndarray
    seed: int
    subsets: Sequence[np.ndarray]
    #: The rows that may be learned from, if the training is halved; or else None, for all.
    usable: np.ndarray | None = None


#: Predictions by the name of their learner, each of shape (n, classes or 1). The last is the one to use.
Predictions = dict[str, np.ndarray]


#: From a task, its training rows, and new columns: the predictions of each subset's models.
Learn = Callable[[Task, np.ndarray, np.ndarray], list[Predictions]]


def cross_fit(learn: Learn, task: Task) -> list[Predictions]:
    """Every row's held-out predictions, for each subset."""
    by_fold = run_tasks(partial(_held_out, learn, task), range(task.folds.max() + 1), None, f"learning the {task.role}")
    places = np.argsort(np.argsort(task.folds, kind="stable"))
    return [
        {name: np.concatenate([own[name] for own in folds])[places] for name in folds[0]}
        for folds in zip(*by_fold, strict=True)
    ]


def with_one(learner: Any, task: Task, training: np.ndarray, new: np.ndarray) -> list[Predictions]:
    return [{name_of(learner): fitted(learner, task, training & subset)(new)} for subset in task.subsets]


@cache
def _thread_pools() -> Any:
    """Found after scikit-learn has loaded its own."""
    import sklearn  # noqa: F401
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def _held_out(learn: Learn, task: Task, fold: int) -> list[Predictions]:
    from sklearn import config_context

    try:
        # More threads could round differently. Weights are passed by name, which routing would refuse.
        with _thread_pools().limit(limits=1), config_context(enable_metadata_routing=False):
            training = (task.folds != fold) & (True if task.usable is None else task.usable)
            return learn(task, training, task.x[task.folds == fold])
    except PsformulaError:
        raise
    except ValueError as error:
        raise PsformulaError(
            f"The learner for the {task.role} failed.",
            f"With {len(task.y):,} rows of {task.x.shape[1]} columns: {' '.join(str(error).split()):.300}",
            "Change the learner or its settings.",
        ) from error


def fitted(learner: Any, task: Task, rows: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """A copy of the learner, fitted to these rows, as a function to its predictions."""
    y, weights = task.y[rows], None if task.weights is None else task.weights[rows]
    if not np.ptp(y):  # As in an arm with no events.
        return lambda x: np.tile(np.eye(task.classes)[y[0]] if task.classes else y[0], (len(x), 1))
    learner = seeded(learner, task.seed)
    arguments = {} if weights is None else weighted(learner, weights, task.role)
    learner.fit(task.x[rows], y, **arguments)
    if not task.classes and hasattr(learner, "classes_"):
        raise PsformulaError(
            f"The learner for the {task.role} is a classifier that gives no probabilities.",
            f"{name_of(learner)} predicts labels, which are not the mean that is needed.",
            "Give a regressor or, for a binary outcome, a classifier that has predict_proba.",
        )

    def predict(x: np.ndarray) -> np.ndarray:
        own = x.copy()  # A learner may work in place, and others have yet to see these rows.
        found = np.asarray(learner.predict_proba(own) if task.classes else learner.predict(own), dtype=float)
        if not np.isfinite(found).all() or (task.classes and found.min() < 0):
            raise ValueError("its predictions are not all finite, or are not probabilities")
        return found.reshape(len(x), max(task.classes, 1))

    return predict
