"""Where the rows lie for matching: their distance, their exact groups, and the calipers between them."""

import numpy as np
import scipy

from psformula.errors import PsformulaError
from psformula.estimators.matching.estimator import SCALES, Matching
from psformula.estimators.named_columns import codes_of, numbers_of
from psformula.estimators.ranked import ranking
from psformula.numerics.neighbours import Space
from psformula.numerics.operators import arbitrary_direction
from psformula.numerics.ranking import Ranking, joint_codes
from psformula.study.stage import Stage, per_study


def scored_level(stage: Stage, level: int) -> int:
    """The level whose score finds matches of `level`: its own, unless two levels share one."""
    return level if len(stage.study.exposure.arms) > 2 else 1


def on_scale(stage: Stage, scale: str, level: int) -> np.ndarray:
    """Each row's score, or its logit."""
    ranked = ranking(stage, level)
    return (ranked.values if scale == "logit" else scipy.special.expit(ranked.values))[ranked.ranks]


@per_study
def _mahalanobis_points(stage: Stage) -> tuple[np.ndarray, np.ndarray]:
    """The rows in coordinates whose covariance is the identity, and a code that equal rows share."""
    design = stage.study.propensity.observed
    points = design.columns()
    points -= points.mean(axis=1, keepdims=True)
    values, vectors = np.linalg.eigh(points @ points.T / (stage.study.n - 1))
    points = points.T @ (vectors / np.sqrt(np.where(values > 1e-10, values, np.inf)))
    direction = arbitrary_direction(design.width)
    return points, joint_codes([Ranking.of(points @ d).ranks for d in (direction, direction**-2)])


def matching_space(stage: Stage, options: Matching, level: int) -> tuple[Space, float]:
    """For matches of `level`. Also the caliper on the distance, in its own units."""
    space, spread = _space(stage, options.geometry, scored_level(stage, level))
    return space, options.calipers.get("distance", np.inf) * (spread or 1)


@per_study
def _space(stage: Stage, options: Matching, level: int) -> tuple[Space, float]:
    """Also one standard deviation there."""
    if options.distance == "mahalanobis":
        (points, cells), spread = _mahalanobis_points(stage), 1.0
        if options.method != "nearest":  # These codes follow rounding error, and an optimal match follows its cells.
            cells = joint_codes([ranking(stage, level).ranks, cells])
    else:
        points, cells = on_scale(stage, options.distance, level), ranking(stage, level).ranks
        spread = float(points.std(ddof=1))
    bounds = [_bounded(stage, name, level) / width for name, width in options.calipers.items() if name != "distance"]
    groups = joint_codes([codes_of(stage.study, name) for name in options.exact]) if options.exact else None
    if bounds:
        points = points.reshape(len(points), -1)
        cells = joint_codes([cells, *(Ranking.of(bound).ranks for bound in bounds)])
    cells = cells if groups is None else joint_codes([groups, cells])
    first = np.empty(cells.max() + 1, dtype=np.intp)
    first[cells] = np.arange(stage.study.n)
    limited = np.array(bounds)[:, first] if bounds else None
    return Space(cells, points[first], None if groups is None else groups[first], limited), spread


def _bounded(stage: Stage, name: str, level: int) -> np.ndarray:
    """What a caliper limits, centred: a column in its own units, or a score in its standard deviations."""
    values = on_scale(stage, name, level) if name in SCALES else numbers_of(stage.study, name, "caliper")
    return (values - values.min()) / ((values.std(ddof=1) or 1) if name in SCALES else 1)


def require_plain_calipers(stage: Stage, options: Matching) -> None:
    if named := [name for name, _ in options.named_calipers if name in SCALES and name in stage.study.terms.inputs]:
        raise PsformulaError(
            f"The caliper {named[0]!r} is ambiguous.",
            "A covariate has that name, which in a caliper stands for the propensity score or the distance.",
            "Rename the column.",
        )
