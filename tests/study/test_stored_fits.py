"""What is stored of the full data is shared where it is the same, and never stale."""

import pytest
from helpers import assert_same, fit

import psformula as psf
from psformula.models import fitting


def test_a_stored_fit_refuses_other_inputs(data):
    _, stage = next(psf.ate("t ~ x", "y ~ t", data, estimators="ipw")._analysis.stages())
    model = stage.outcome.models.implied
    assert_same(stage.regress("mine", model).fit.coef, stage.regress("mine", model).fit.coef)
    for other in ({"y": stage.y[:, ::-1]}, {"weights": stage.balanced_weights}):
        with pytest.raises(RuntimeError, match="other inputs"):
            stage.regress("mine", model, **other)


@pytest.mark.parametrize("options", [{}, {"by": "g"}, {"trim": (0.2, 0.9)}])
def test_outcomes_share_their_designs_score_and_nothing_of_each_other(data, options, monkeypatch):
    design, solve, fits = psf.propensity("t ~ x + v", data, **options), fitting.fit, []
    for outcome in ("y ~ t", "event ~ t + k", "cost ~ t"):
        assert_same(fit(None, design, outcome), fit(data, "t ~ x + v", outcome, **options))
    monkeypatch.setattr(fitting, "fit", lambda *arguments: fits.append(arguments) or solve(*arguments))
    fit(None, design, estimators=["ipw", "matching", "stratification"])
    assert not fits
    fit(None, design, estimators="ipw", estimand="ATT")
    assert fits


def test_a_design_matches_exactly_on_a_column_as_it_is_now(data):
    design = psf.propensity("t ~ x", data)
    design.match(exact="g")
    data["g"] = data["event"]
    assert design.match(exact="g").pairs.equals(design.match(exact="event").pairs)


def test_a_column_named_after_a_note_changes_no_note(data):
    design = psf.propensity("t ~ overlap_days + x", data.assign(overlap_days=data["v"].where(data.index > 3)))
    assert "Dropped" in str(design) and "Dropped" not in str(design.overlap())
