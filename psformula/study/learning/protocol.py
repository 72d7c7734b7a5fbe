"""What scikit-learn's protocol asks of a caller: methods that appear on fitting, seeds, and sampling weights."""

from collections.abc import Iterator
from typing import Any

from psformula.errors import PsformulaError


def _parts(learner: Any) -> Iterator[Any]:
    """The learner and all that it holds: steps, inner learners, splitters, and the candidates of a search."""
    yield learner
    held = (
        learner.get_params(deep=False) if hasattr(learner, "get_params") and not isinstance(learner, type) else learner
    )
    for part in held.values() if isinstance(held, dict) else held if isinstance(held, list | tuple) else ():
        yield from _parts(part)


def offers(learner: Any, method: str) -> bool:
    """A stack with the default final estimator has its methods only once it is fitted."""
    if hasattr(learner, method) or not any(getattr(part, "final_estimator", 0) is None for part in _parts(learner)):
        return hasattr(learner, method)
    from sklearn.base import is_classifier

    return method == "predict" or bool(is_classifier(learner))


def seeded(learner: Any, seed: int) -> Any:
    """A fresh copy. Any random state that the user left open follows from `seed`."""
    from sklearn.base import clone

    learner = clone(learner, safe=False)
    for part in _parts(learner):
        if getattr(part, "random_state", 0) is None:
            part.random_state = seed
    return learner


def weighted(learner: Any, weights: Any, role: str) -> dict[str, Any]:
    """The arguments with which to fit this copy under sampling `weights`, without metadata routing. It is changed."""
    from sklearn.pipeline import Pipeline

    from psformula.study.learning.pipeline import WeightedPipeline

    step = f"{learner.steps[-1][0]}__" if hasattr(learner, "steps") and type(learner) is not Pipeline else ""
    for part in list(_predictors(learner, role)):
        if type(part) is Pipeline:
            part.__class__ = WeightedPipeline
    return {f"{step}sample_weight": weights}


def _predictors(learner: Any, role: str) -> Iterator[Any]:
    """The learner, and each one inside it that it hands its weights to. It refuses one that cannot take them."""
    from sklearn.utils.validation import has_fit_parameter

    inside = [own for _, own in [*getattr(learner, "steps", ())[-1:], *getattr(learner, "estimators", ())]]
    inside += [getattr(learner, name, None) for name in ("estimator", "regressor", "final_estimator")]
    inside = [own for own in inside if hasattr(own, "fit")]
    if not inside and not has_fit_parameter(learner, "sample_weight"):
        raise PsformulaError(
            f"The learner for the {role} cannot take sampling weights.",
            f"The fit of {type(learner).__name__} has no sample_weight.",
            'Choose one that has, or "auto".',
        )
    yield learner
    for own in inside:
        yield from _predictors(own, role)
