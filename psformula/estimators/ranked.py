"""Rows in order of the score that balances a level."""

from psformula.numerics.ranking import Ranking
from psformula.study.stage import Stage, per_study


def ranking(stage: Stage, level: int = 1, replicate: int | None = None) -> Ranking:
    """In the full data or, if given, in that replicate of the stage."""
    return (
        _full_ranking(stage, level) if replicate is None else Ranking.of(stage.score.balancing_index(level, replicate))
    )


@per_study
def _full_ranking(stage: Stage, level: int) -> Ranking:
    return Ranking.of(stage.score.balancing_index(level))
