"""Each kind of inference against an independent computation."""

import joblib
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from helpers import assert_same, cohort, fit, numbers
from scipy.special import expit

import psformula as psf
from psformula.inference.resampling import Replicates

SMOOTH = ["naive", "regression", "ps_regression", "ipw", "aipw", "weighted_regression"]
DISCRETE = [*SMOOTH, "ipw_ht", "bang_robins", "tmle", "entropy_balancing"]


@pytest.mark.parametrize(
    ("z", "outcome", "options"),
    [
        ("t", "cost ~ t * x", {"family": "gamma", "link": "cloglog", "estimand": "ATO", "estimators": DISCRETE}),
        ("t", "event ~ t", {"family": sm.families.Binomial(sm.families.links.Probit()), "estimators": DISCRETE}),
        ("t", "y ~ t * k", {"estimators": ["g_estimation", psf.PSRegression("t * poly(ps, 2) + log(ps):x")]}),
        ("arm", "y ~ arm", {"estimand": "ATO", "estimators": [*DISCRETE, "cbps", "g_estimation"]}),
        ("arm", "event ~ arm", {"estimand": "ATT", "focal": "b", "scale": "ratio", "estimators": [*DISCRETE, "cbps"]}),
        ("dose", "y ~ dose * x + I(dose^2)", {"estimators": [*SMOOTH, "g_estimation"]}),
        ("dose", "event ~ dose", {"at": [-1, 0, 1, 2], "estimators": [*SMOOTH, "hirano_imbens"]}),
        ("dose", "y ~ dose", {"at": [0, 1], "estimators": [psf.PSRegression("ps + dose:ps", "density"), "aipw"]}),
    ],
)
def test_the_sandwich_is_the_derivative_in_the_weights(z, outcome, options):
    """With two clusters, the error is √2 times the derivative in one cluster's weight."""
    data, step = cohort(250).assign(half=lambda d: d.index % 2), 1e-4

    def at(weight):
        weighted = data.assign(w=np.where(data["half"], weight, 1.0))
        found = fit(weighted, f"{z} ~ x + v", outcome, weights="w", cluster="half", **options)
        return np.log(found[:, 0]) if "scale" in options else found[:, 0], found[:, 1]

    assert_same(at(1)[1], np.sqrt(2) * np.abs(at(1 + step)[0] - at(1 - step)[0]) / (2 * step), 1e-4)


def by_statsmodels(data, weights):
    """IPW and AIPW from one-at-a-time fits."""
    rows, weights = data[weights > 0], weights[weights > 0]
    x, t, y = sm.add_constant(rows[["x", "v"]]).to_numpy(), rows["t"].to_numpy(), rows["y"].to_numpy()

    def predicted(response, among):
        model = sm.GLM(response[among], x[among], sm.families.Binomial(), var_weights=weights[among])
        return model.fit(tol=1e-12).predict(x)

    e, effects = predicted(t, t >= 0), np.zeros(2)
    for level, sign, balancing in ((1, 1, t / e), (0, -1, (1 - t) / (1 - e))):
        m = predicted(y, t == level)
        means = (np.average(y, weights=weights * balancing), np.average(m + balancing * (y - m), weights=weights))
        effects += sign * np.array(means)
    return effects


@pytest.mark.parametrize("kind", ["bootstrap", "bayesian_bootstrap"])
@pytest.mark.parametrize(("confounding", "baseline"), [(0.5, 0), (2.5, 0), (0.5, -3.2)])
def test_every_replicate_is_converged(kind, confounding, baseline):
    rng, data = np.random.default_rng(1), cohort(800)
    data = data.assign(
        t=rng.binomial(1, expit(confounding * data["x"])), y=rng.binomial(1, expit(baseline + data["v"] / 2))
    )
    result = psf.ate("t ~ x + v", "y ~ t", data, estimators=["ipw", "aipw"], inference=kind, draws=12, seed=3)
    _, stage = next(result._analysis.stages())
    weights = stage.study.encoder.in_data_order(Replicates.of(stage, kind, 12, 3).weights(0))
    np.testing.assert_allclose(result.draws, [by_statsmodels(data, w) for w in weights], atol=1e-7)


@pytest.mark.parametrize("z", ["t", "arm", "dose"])
def test_bootstrap_replicates_equal_analyses_of_the_resampled_rows(data, z):
    names = [*SMOOTH, "g_estimation", psf.Stratification(4)] + (
        [] if z == "dose" else ["bang_robins", "cbps", "entropy_balancing"]
    )
    result = psf.ate(f"{z} ~ x + g", f"y ~ {z}", data, estimators=names, inference="bootstrap", draws=3, seed=3)
    _, stage = next(result._analysis.stages())
    for counts, draws in zip(Replicates.of(stage, "bootstrap", 3, 3).weights(0), result.draws.to_numpy(), strict=True):
        resampled = data.loc[data.index.repeat(stage.study.encoder.in_data_order(counts))]
        assert_same(draws, fit(resampled, f"{z} ~ x + g", f"y ~ {z}", estimators=names)[:, 0], 1e-6)


def test_the_jackknife_leaves_out_each_cluster(data):
    data = data.assign(site=data["site"] % 12)
    left_out = np.array([fit(data[data["site"] != site], estimators=SMOOTH)[:, 0] for site in range(12)])
    with pytest.warns(psf.PsformulaWarning, match="Only 12 clusters"):
        table = psf.ate("t ~ x + v + g", "y ~ t", data, estimators=SMOOTH, cluster="site", inference="jackknife").tidy()
    assert_same(table["std_error"], np.sqrt(11) * left_out.std(axis=0), 1e-6)
    assert_same((table["conf_high"] - table["estimate"]) / table["std_error"], [2.200985] * len(SMOOTH), 1e-6)


@pytest.mark.parametrize("z", ["t", "arm", "dose"])
@pytest.mark.parametrize("kind", ["jackknife", "bootstrap", "bayesian_bootstrap"])
def test_resampling_agrees_with_the_sandwich(z, kind):
    data, formulas = cohort(700), (f"{z} ~ x + v", f"y ~ {z}")
    table = psf.ate(*formulas, data, inference=kind, draws=300, seed=1).tidy()
    ratio = table["std_error"] / fit(data, *formulas)[:, 1]
    # Leaving a row out of a stratum with two or three in its arm moves that mean by more than its influence.
    small_cells = (table["estimator"] == "stratification") & (kind == "jackknife")
    assert ratio[~small_cells].between(0.8, 1.2).all() and ratio[small_cells].between(1, 1.5).all()
    own = table["estimator"] == "matching"
    assert (table["inference"] == kind).equals(~own) and table["note"][own].str.contains("not valid").all()


def test_the_bootstrap_draws_whole_clusters(data):
    copies = pd.concat([data.assign(site=data.index)] * 4)
    options = {"estimators": "ipw", "draws": 400, "seed": 1}
    for kind in ("bootstrap", "bayesian_bootstrap"):
        assert fit(copies, cluster="site", inference=kind, **options)[0, 1] == pytest.approx(
            fit(data, **options)[0, 1], rel=0.12
        )


def test_failed_replicates_are_counted(data):
    data.loc[[*data.index[data["t"] == 0][:10], *data.index[data["t"] == 1][:2]], "g"] = "rural"
    with pytest.warns(psf.PsformulaWarning, match="replicates failed"):
        result = psf.ate(
            "t ~ g", "y ~ t", data, estimators=["naive", "ipw", "regression"], inference="bootstrap", draws=200, seed=1
        )
    failed = result.draws.isna().sum()
    assert failed["naive"] == 0 and failed["ipw"] == failed["regression"] and 10 < failed["ipw"] < 45
    assert f"{failed['ipw']} of 200 replicates failed" in result.tidy()["note"][1]
    assert_same(
        result.tidy().loc[1, ["conf_low", "conf_high"]].astype(float), result.draws["ipw"].quantile([0.025, 0.975])
    )


def test_supplied_scores_are_declared_fixed_in_the_bootstrap(data):
    result = psf.ate("t ~ 1", "y ~ t", data, scores=0.4, inference="bootstrap", draws=20)
    assert "treated as fixed" in str(result) and result.draws.notna().all(axis=None)


def test_naive_inference_is_the_conventional_interval(data):
    data = data.assign(e=psf.propensity("t ~ x + v", data).scores)
    table = psf.ate("t ~ x + v", "y ~ t + x", data, inference="naive").tidy().set_index("estimator")
    for name, formula in {"naive": "t", "regression": "t + x", "ps_regression": "t + x + e"}.items():
        model = smf.ols(f"y ~ {formula}", data).fit()
        assert_same(table.loc[name, ["conf_low", "conf_high"]].astype(float), model.conf_int().loc["t"])
    weights = data["t"] / data["e"] + (1 - data["t"]) / (1 - data["e"])
    assert_same(table.loc["ipw", "std_error"], smf.wls("y ~ t", data, weights=weights).fit(cov_type="HC0").bse["t"])
    assert table.loc["ipw", "std_error"] > fit(data, "t ~ x + v", estimators="ipw")[0, 1]


@pytest.mark.parametrize("scale", ["ratio", "odds_ratio"])
def test_ratios_are_tested_on_the_log_scale(data, scale):
    result = psf.ate("t ~ x", "event ~ t", data, scale=scale, estimators="ipw")
    row = result.tidy().iloc[0]
    assert_same(np.log(row["conf_high"] / row["estimate"]), 1.959964 * row["std_error"])
    at_the_edge = psf.ate("t ~ x", "event ~ t", data, scale=scale, estimators="ipw", conf_level=1 - row["p_value"])
    assert_same(at_the_edge.tidy()["conf_low"], [1])
    assert "SE(log)" in str(result)


def test_auto_leaves_the_sandwich_on_thin_data():
    assert set(psf.ate("t ~ x + v", "y ~ t", cohort(80), estimators=SMOOTH).tidy()["inference"]) == {"bell_mccaffrey"}
    assert set(psf.ate("t ~ x + v", "y ~ t", cohort(1500), estimators=SMOOTH).tidy()["inference"]) == {"sandwich"}


def resampled_and_simulated(n_jobs):
    result = psf.ate(
        "t ~ x + bs(v)",
        "event ~ t",
        cohort(),
        inference="bootstrap",
        draws=600,
        seed=5,
        estimators=["ipw", "tmle"],
        n_jobs=n_jobs,
    )
    analysis = {"propensity": "z ~ x1", "outcome": "y ~ z", "estimators": "ipw", "inference": "bootstrap", "draws": 9}
    study = psf.simulate(psf.datasets.binary_design, analysis, truth=5, n=99, replicates=6, seed=2, n_jobs=n_jobs)
    return result.draws, study.tidy()


def test_one_seed_gives_the_same_numbers_on_processes_and_on_a_dask_cluster():
    from dask.distributed import Client

    alone, on_processes = resampled_and_simulated(1), resampled_and_simulated(2)
    with (
        Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None),
        joblib.parallel_config("dask"),
    ):
        on_dask = resampled_and_simulated(None)
    for other in (on_processes, on_dask):
        assert alone[0].equals(other[0]) and alone[1].equals(other[1])


def test_the_recorded_seed_reproduces_a_run(data):
    options = {"estimators": "ipw", "inference": "bayesian_bootstrap", "draws": 20}
    first, second = (psf.ate("t ~ x", "y ~ t", data, **options) for _ in range(2))
    assert first.seed != second.seed
    assert np.array_equal(numbers(psf.ate("t ~ x", "y ~ t", data, seed=first.seed, **options)), numbers(first))


def test_a_long_run_shows_progress_in_a_terminal_only(data, monkeypatch, capsys):
    import tqdm

    start = tqdm.tqdm.__init__
    monkeypatch.setattr(tqdm.tqdm, "__init__", lambda bar, **options: start(bar, **options | {"delay": 0}))
    for terminal in (False, True):
        monkeypatch.setattr("sys.stderr.isatty", lambda terminal=terminal: terminal)
        psf.ate("t ~ x", "y ~ t", data, estimators="ipw", inference="bootstrap", draws=9)
        assert ("bootstrap:" in capsys.readouterr().err) == terminal


def test_a_ratio_without_an_upper_limit_says_so(data):
    data["y"] += 1e-5 - data["y"][data["t"] == 0].mean()
    row = psf.ate("t ~ x", "y ~ t", data, estimators="naive", scale="ratio").tidy().iloc[0]
    assert row["conf_high"] == np.inf and "upper limit is infinite" in row["note"]
