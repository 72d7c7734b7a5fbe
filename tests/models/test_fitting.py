import numpy as np
import pytest
import statsmodels.api as sm
from helpers import assert_same

from psformula.models import fitting
from psformula.models.families import FAMILIES
from psformula.models.glm import GLM
from psformula.numerics.operators import Block, Design


@pytest.mark.parametrize(
    ("name", "column"), [("gaussian", "y"), ("binomial", "event"), ("poisson", "count"), ("gamma", "cost")]
)
def test_a_block_of_weightings_is_fitted_as_one_at_a_time(data, name, column):
    x, y = sm.add_constant(data[["x", "v"]]).to_numpy(), data[column].to_numpy(float)
    design, family = Design([(Block(x.T), np.eye(3))]), FAMILIES[name]
    weights = np.random.default_rng(0).exponential(size=(5, len(y)))
    full = fitting.fit(GLM(design, family, np.ones((1, len(y))), y[None]))
    expected = [sm.GLM(y, x, family.to_statsmodels(), var_weights=w).fit(tol=1e-13).params for w in weights]
    assert_same(fitting.fit(GLM(design, family, weights, y[None]), full).coef, expected, 1e-5)
