"""What `inference="auto"` does where a sample lacks its heaviest rows, and for strata and matches."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from helpers import assert_same, cohort, numbers
from scipy import stats
from scipy.special import expit

import psformula as psf

RIGHT, WRONG = "u1 + u2 + u3 + u4", "x1 + x2 + x3 + x4"
SCORE, U = f"z ~ {RIGHT}", ["u1", "u2", "u3", "u4"]


def hard(seed, n=1000):
    """Kang and Schafer's data, with a third level, sampling weights and the true score."""
    data, rng = psf.datasets.kang_schafer(n, seed), np.random.default_rng([seed, 1])
    index = data[U] @ [-1, 0.5, -0.25, -0.1]
    return data.assign(
        arm=(np.outer(index, [0, 0.8, -0.4]) + rng.gumbel(size=(n, 3))).argmax(axis=1),
        w=rng.uniform(0.5, 2, n),
        e=expit(index),
    )


def unwidened(call, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr("psformula.inference.widening.LEAST_SHARE", np.inf)
        return call().tidy()


def missed_by_hand(data, z, y, error, estimand="ATE", link="logit", scores=None, weights=None, **_):
    """The manual's formula for IPW's first contrast, from statsmodels' fits and numerical scores."""
    x, level, outcome = sm.add_constant(data[U]).to_numpy(), data[z].to_numpy(), data[y].to_numpy()
    case, rows = data[weights].to_numpy() if weights else np.ones(len(data)), np.arange(len(data))
    if z == "arm":
        model = sm.MNLogit(level, x)
        coef = model.fit(disp=False, tol=1e-12).params.ravel(order="F")

        def chances(coef):
            return model.predict(coef.reshape(x.shape[1], -1, order="F")).T
    else:
        links = {"logit": sm.families.links.Logit(), "probit": sm.families.links.Probit()}
        model = sm.GLM(level, x, sm.families.Binomial(links[link]), var_weights=case)
        coef = model.fit(tol=1e-13).params

        def chances(coef):
            return np.array([1 - model.predict(coef), model.predict(coef)])

    p = np.array([1 - data[scores], data[scores]]) if scores else chances(coef)
    share = case / (case @ (level == 1) if estimand == "ATT" else case.sum())
    w, signs = share * (p[1] if estimand == "ATT" else 1) / p, np.array([-1, 1, 0][: len(p)])[:, None]
    arms = [level == k for k in range(len(p))]
    fitted = np.array([sm.OLS(outcome[arm], x[arm]).fit().predict(x) for arm in arms])
    misfit = signs * (fitted - [[np.average(outcome[arm], weights=w[k, arm])] for k, arm in enumerate(arms)])
    influence = w * misfit - (estimand == "ATT") * np.outer(np.arange(len(p)) == 1, share * misfit.sum(axis=0))
    influence -= (p * influence).sum(axis=0)
    if not scores:
        slopes = np.array([np.log(chances(coef + h) / chances(coef - h)) / 2e-6 for h in 1e-6 * np.eye(len(coef))])
        covariance = np.einsum("jkn,kn->j", slopes, p * influence)
        influence -= case * np.einsum("jkn,j->kn", slopes, np.linalg.solve(-model.hessian(coef), covariance))
    squares = np.minimum(influence**2, 0.6 * error * np.abs(influence))
    missed = (p * squares).sum() - squares[level, rows].sum()
    return missed if missed > error**2 / 4 else 0


@pytest.mark.parametrize(
    ("z", "y", "options"),
    [
        ("z", "y", {}),
        ("z", "y", {"estimand": "ATT"}),
        ("z", "y", {"link": "probit"}),
        ("z", "y", {"weights": "w"}),
        ("z", "y", {"scores": "e", "estimand": "ATT"}),
        ("arm", "y", {"exposure": "multi"}),
        ("arm", "y", {"exposure": "multi", "estimand": "ATT", "focal": 1}),
    ],
)
def test_the_widened_error_follows_its_formula(z, y, options, monkeypatch):
    widened = []
    for seed in range(10):
        call = partial(psf.ate, f"{z} ~ {RIGHT}", f"{y} ~ {z}", data := hard(seed), estimators="ipw", **options)
        row = call().tidy().iloc[0]
        plain_row = unwidened(call, monkeypatch).iloc[0]
        plain = plain_row["std_error"]
        widened.append(missed := missed_by_hand(data, z, y, plain, **options))
        assert_same(row["std_error"], np.sqrt(plain**2 + missed), 1e-6)
        assert_same(
            row["conf_high"] - row["estimate"], (plain_row["conf_high"] - row["estimate"]) / plain * row["std_error"]
        )
    assert any(widened) and not all(widened)


def test_widening_restores_coverage_in_kang_and_schafers_design():
    call = partial(psf.ate, SCORE, f"y ~ z + {WRONG}", estimators=["ipw", "bang_robins"])
    analyses = {kind: partial(call, inference=kind) for kind in ("auto", "sandwich")}
    study = psf.simulate(psf.datasets.kang_schafer, analyses, truth=10, n=1000, replicates=250, seed=1)
    coverage = study.tidy().groupby("analysis")["coverage"]
    assert coverage.min()["auto"] > 0.91 and coverage.max()["auto"] < 0.99 and coverage.min()["sandwich"] < 0.87


@pytest.mark.parametrize("seed", range(4))
def test_widening_ignores_row_order_units_labels_and_the_other_rows_of_the_table(seed, monkeypatch):
    data, formulas = hard(seed), (SCORE, f"y ~ z + {WRONG}")
    table = psf.ate(*formulas, data).tidy().set_index("estimator")
    changed = data.sample(frac=1, random_state=0).assign(z=lambda d: 1 - d["z"], y=lambda d: 1e3 * d["y"])
    assert_same(
        psf.ate(*formulas, changed.assign(u1=changed["u1"] * 1e4)).tidy()["std_error"], 1e3 * table["std_error"]
    )
    for name in ("ipw", "matching", "bang_robins"):
        assert_same(numbers(psf.ate(*formulas, data, estimators=name))[0, 1], table.loc[name, "std_error"])
    widened, plain = (
        table["inference"].str.startswith("widened_"),
        unwidened(partial(psf.ate, *formulas, data), monkeypatch)[["estimate", "std_error"]].to_numpy(),
    )
    assert_same(table["estimate"], plain[:, 0])
    assert_same(table["std_error"][~widened], plain[~widened, 1])
    assert (table["std_error"][widened] > 1.1 * plain[widened, 1]).all()
    assert widened.equals(table["note"].str.contains("widened"))


def test_bounded_weights_and_a_right_outcome_model_are_not_widened(tmp_path):
    data = next(d for d in map(hard, range(20)) if "widened" in str(psf.ate(SCORE, "y ~ z", d, estimators="ipw")))
    bounded = [psf.IPW(truncate=0.99), psf.Stratification(5), psf.Matching(distance="mahalanobis"), "aipw"]
    assert "widened" not in str(psf.ate(SCORE, "y ~ z", data, estimators=bounded))
    assert "widened" not in str(psf.ate(SCORE, "y ~ z", data, estimand="ATO"))
    psf.ate(SCORE, "y ~ z", data, estimators=["ipw", "aipw"]).report(tmp_path / "report.md")
    assert "Those of inverse probability weighting were widened" in (tmp_path / "report.md").read_text(encoding="utf-8")


def test_small_strata_get_the_unbiased_variance_of_their_means():
    """The score is known and flat within each of 200 strata, which hold two or three treated rows."""
    rng = np.random.default_rng(0)
    stratum = np.repeat(np.arange(200), 10)
    data = pd.DataFrame({"s": stratum, "z": np.tile(np.arange(10), 200) < 2 + stratum % 2, "y": rng.normal(size=2000)})
    data["e"] = 0.2 + stratum / 2000
    cells = data.groupby(["s", "z"])["y"]
    within = (cells.var() / cells.size()).sum() / 200**2
    between = cells.mean().unstack().diff(axis=1)[True].var() / 2000
    call = partial(psf.ate, "z ~ 1", "y ~ z", data, scores="e", estimators=psf.Stratification(200))
    assert numbers(call())[0, 1] ** 2 == pytest.approx(within + between, rel=0.03)
    assert numbers(call(inference="sandwich"))[0, 1] ** 2 < 0.75 * (within + between)


def test_the_jackknife_of_strata_keeps_the_focal_arms_own_error():
    data = cohort(1200)
    call = partial(psf.apo, "t ~ x + v", "y ~ t", data, estimators="stratification", estimand="ATT")
    assert_same(numbers(call(inference="jackknife"))[1, 1], data["y"][data["t"] == 1].sem(), 1e-3)


def test_thin_matching_gives_back_the_noise_in_its_credit_for_the_score():
    call = partial(psf.ate, "t ~ x + v", "y ~ t", cohort(150), estimators="matching")
    result = call()
    effective = result.overlap().tidy().query("estimator == 'matching'")["ess"].min()
    of_2016, of_2006 = (numbers(call(inference=kind))[0, 1] ** 2 for kind in ("sandwich", "naive"))
    assert_same(numbers(result)[0, 1] ** 2, of_2016 + 3 / effective * of_2006)
    assert "enlarged for thin data" in str(result)


def test_matching_on_a_handful_of_rows_uses_students_t():
    data = cohort(200)
    with pytest.warns(psf.PsformulaWarning, match="rare level"):
        result = psf.ate("t ~ x", "y ~ t", data.drop(data.index[data["t"] == 1][6:]), estimators="matching")
    row, effective = result.tidy().iloc[0], result.overlap().tidy().query("estimator == 'matching'")["ess"].min()
    assert_same((row["conf_high"] - row["estimate"]) / row["std_error"], stats.t.ppf(0.975, effective))
