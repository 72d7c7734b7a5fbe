"""The held-out losses of an analysis with learners."""

import pandas as pd

from psformula.analysis import completed
from psformula.analysis.completed import over_imputations
from psformula.analysis.inspection import stacked
from psformula.analysis.run import Analysis, Part
from psformula.diagnostics.losses import loss_table
from psformula.errors import require
from psformula.study.stage import Stage


def _pooled(tables: list[pd.DataFrame]) -> pd.DataFrame:
    return completed.by_index(tables).groupby(list(tables[0].columns[:-1]), sort=False, as_index=False).mean()


@over_imputations(_pooled)
def losses(analysis: Analysis) -> pd.DataFrame:
    require(analysis.plan.study.learning is not None, "learners", None, "some in the call, to see their losses")

    def compute(part: Part, stage: Stage) -> pd.DataFrame:
        models = {
            part.estimators[label].support.model for label, found in part.estimates.items() if not found.has_failed
        }
        users = {e.support.model for e in part.estimators.values() if e.support.learners} & models
        return loss_table(stage, "implied" in users, "written" in users)

    return stacked(analysis, compute)
