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


def weights_keyword(learner: Any, role: str) -> str:
    """The name under which its ``fit`` passes sampling weights to whatever predicts, without metadata routing."""
    from sklearn.utils.validation import has_fit_parameter

    if hasattr(learner, "steps"):
        step, last = learner.steps[-1]
        return f"{step}__{weights_keyword(last, role)}"
    members = [own for _, own in getattr(learner, "estimators", ()) if own != "drop"]
    members += filter(None, [getattr(learner, "final_estimator", None)])
    inner = next(
        (own for name in ("estimator", "regressor") if (own := getattr(learner, name, None)) is not None), None
    )
    takes_them = has_fit_parameter(learner, "sample_weight")
    if inner is not None and not takes_them:  # A search hands on whatever it is given.
        return weights_keyword(inner, role)
    members += [inner] * (inner is not None)
    if (takes_them or members) and all(weights_keyword(own, role) == "sample_weight" for own in members):
        return "sample_weight"
    raise PsformulaError(
        f"The learner for the {role} cannot take sampling weights.",
        f"{type(learner).__name__} {'cannot hand them to a pipeline' if members else 'has no sample_weight'}.",
        "Put it inside the pipeline instead." if members else 'Choose one that has, or "auto".',
    )
