"""Predicting each fold from the others. Arrays are in the data's order, as the learners see them."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from psformula.errors import PsformulaError
from psformula.parallel import run_tasks
from psformula.study.learning.options import is_auto, name_of


class Task(NamedTuple):
    """`classes` is the number of categories in `y`, or 0 for a quantity."""

    role: str
    x: np.ndarray
    y: np.ndarray
    classes: int
    weights: np.ndarray | None
    folds: np.ndarray
    seed: int


#: Predictions by the name of their learner, each of shape (n, classes or 1). The last is the one to use.
Predictions = dict[str, np.ndarray]


def cross_fit(learner: Any, task: Task, subsets: Sequence[np.ndarray]) -> list[Predictions]:
    """Every row's held-out predictions, by fits to each subset of the rows."""
    learners, count = {name_of(learner): learner}, int(task.folds.max()) + 1
    if is_auto(learner):
        from psformula.study.learning import stack

        learners = stack.candidates(bool(task.classes), *task.x.shape)
    fits = [(own, subset, fold) for subset in subsets for own in learners.values() for fold in range(count)]
    by_fold = iter(run_tasks(partial(_held_out, task), fits, None, f"learning the {task.role}"))
    found = []
    for subset in subsets:
        found.append({name: np.empty((len(task.y), max(task.classes, 1))) for name in learners})
        for predictions in found[-1].values():
            for fold in range(count):
                predictions[task.folds == fold] = next(by_fold)
        if is_auto(learner) and np.ptp(task.y[subset]):
            own = list(found[-1].values())
            found[-1]["stack"] = stack.combined(own, task.y, subset, task.weights, bool(task.classes))
        elif is_auto(learner):
            found[-1]["stack"] = predictions
    return found


@cache
def _thread_pools() -> Any:
    """Found after scikit-learn has loaded its own."""
    import sklearn  # noqa: F401
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def _held_out(task: Task, fit: tuple[Any, np.ndarray, int]) -> np.ndarray:
    learner, subset, fold = fit
    training, new = subset & (task.folds != fold), task.x[task.folds == fold]
    y, weights = task.y[training], None if task.weights is None else task.weights[training]
    if not np.ptp(y):  # As in an arm with no events.
        return np.eye(task.classes)[y[0]] if task.classes else y[0]
    learner, options = _seeded(learner, task.seed), _weighting(learner, weights, task.role)
    try:
        with _thread_pools().limit(limits=1):  # More threads could round differently.
            learner.fit(task.x[training], y, **options)
            predicted = np.asarray(learner.predict_proba(new) if task.classes else learner.predict(new), dtype=float)
        predicted = predicted.reshape(len(new), max(task.classes, 1))
        if not np.isfinite(predicted).all() or (task.classes and predicted.min() < 0):
            raise ValueError("its predictions are not all finite, or are not probabilities")
    except ValueError as error:
        raise PsformulaError(
            f"The learner for the {task.role} failed.",
            f"{name_of(learner)}, on {len(y):,} rows of {task.x.shape[1]} columns: {' '.join(str(error).split()):.300}",
            "Change the learner or its settings.",
        ) from error
    return predicted


def _seeded(learner: Any, seed: int) -> Any:
    """A fresh copy. Any random state that the user left open follows from `seed`."""
    from sklearn.base import clone

    learner = clone(learner, safe=False)
    settings = learner.get_params() if hasattr(learner, "get_params") else {}
    open_states = {name: seed for name, value in settings.items() if name.endswith("random_state") and value is None}
    return learner.set_params(**open_states) if open_states else learner


def _weighting(learner: Any, weights: np.ndarray | None, role: str) -> dict[str, np.ndarray]:
    from sklearn.utils.validation import has_fit_parameter

    if weights is None:
        return {}
    step, last = learner.steps[-1] if hasattr(learner, "steps") else (None, learner)
    if not has_fit_parameter(last, "sample_weight"):
        raise PsformulaError(
            f"The learner for the {role} cannot take sampling weights.",
            f"The fit of {name_of(learner)} has no sample_weight.",
            'Choose one that has, or "auto".',
        )
    return {f"{step}__sample_weight" if step else "sample_weight": weights}
