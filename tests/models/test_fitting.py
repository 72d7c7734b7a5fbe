import numpy as np
import pytest
import statsmodels.api as sm
from helpers import assert_same

from psformula.models import fitting
from psformula.models.families import FAMILIES, GAUSSIAN
from psformula.models.glm import GLM
from psformula.numerics.basis import Block
from psformula.numerics.operators import Design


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


@pytest.mark.parametrize("rare", [False, True])
def test_replicates_of_a_wide_model_are_exact_and_show_a_free_direction(rare):
    rng = np.random.default_rng(0)
    x, y = np.vstack([np.ones(5000), rng.normal(size=(109, 5000))]), rng.normal(size=(1, 5000))
    weights = rng.poisson(1, (3, 5000)) * 1.0
    if rare:
        x[1], weights[:, :2] = 50.0 * (np.arange(5000) < 2), [[0], [1], [2]]
    design = Design([(Block(x), np.eye(110))])
    found = fitting.fit(GLM(design, GAUSSIAN, weights, y), fitting.fit(GLM(design, GAUSSIAN, np.ones((1, 5000)), y)))
    for coef, root in zip(found.coef[rare:], np.sqrt(weights[rare:]), strict=True):
        np.testing.assert_allclose(coef, np.linalg.lstsq((x * root).T, y[0] * root)[0], atol=1e-6)
    assert found.free.any(axis=1).tolist() == [True, False, False] if rare else found.free is None
