"""A pipeline that can stand inside a stack or a search with sampling weights. This module is imported on use."""

from typing import Any

from sklearn.pipeline import Pipeline


class WeightedPipeline(Pipeline):
    """Its ``fit`` takes ``sample_weight``, as other learners' do, and hands it to the last step."""

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        return super().fit(X, y, **{f"{self.steps[-1][0]}__sample_weight": sample_weight})
