"""Formulas against R's own fits of them."""

import json

import pandas as pd
import pytest
from helpers import REFERENCE
from numpy.testing import assert_allclose

import psformula as psf

FOLDER = REFERENCE / "formulas"
DATA = pd.read_csv(FOLDER / "data.csv").astype({"fstage": "category", "fcode": "category"})
CASES = [case for name in ("cases", "more_cases") for case in json.loads((FOLDER / f"{name}.json").read_text())]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["formula"])
def test_the_fit_is_rs_or_a_refusal_where_one_is_allowed(case):
    try:
        design = psf.propensity(case["formula"], DATA, missing="drop")
    except psf.PsformulaError as error:
        assert case["may_refuse"] and len(error.args) == 3, error
        return
    assert design.n == case["n"]
    assert_allclose(design.propensity_model.deviance, case["deviance"], rtol=1e-6)
    assert_allclose(design.scores.iloc[:3], case["first_scores"], atol=1e-6)
    assert_allclose(design.propensity_model.predict(DATA.loc[design.scores.index[:40]]), design.scores[:40], atol=1e-6)
