"""Times to event, against each option of the generic core."""

import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, followed, numbers, refused
from matplotlib.figure import Figure
from statsmodels.duration.hazard_regression import PHReg

import psformula as psf

SMOOTH = ["naive", "regression", "ipw", "aipw"]


def ate(data, outcome="Surv(time, status)", z="t", call=psf.ate, **options):
    return call(f"{z} ~ x + v", f"{outcome} ~ {z}", data, **{"inference": "sandwich", **options})


QUESTIONS = [
    {"estimators": ["naive", "ipw"]},
    {"estimators": SMOOTH, "times": 1},
    {"estimators": SMOOTH, "times": 1.3, "measure": "rmst", "estimand": "ATO"},
    {"estimators": ["ipw", "aipw", "cbps"], "times": 1, "censoring": "~ x", "scale": "ratio"},
    {"estimators": ["ipw"], "times": 1, "outcome": "Surv(time, cause)", "event": 2},
    {"estimators": ["ipw"], "outcome": "Surv(time / 4, time, status)", "estimand": "ATT"},
    {"estimators": ["ipw", "aipw"], "times": 1, "z": "arm"},
    {"estimators": ["ipw", "regression"], "censoring": "~ t * x", "z": "t"},
    {"estimators": ["ipw"], "censoring": "I(k > 2) ~ arm", "z": "arm", "outcome": "Surv(time, cause)", "event": 1},
    {"estimators": ["ipw", "aipw"], "times": 1.3, "measure": "rmst", "censoring": "I(k > 2) ~ x"},
    {"estimators": ["regression"], "outcome": "Surv(time / 4, time, cause)", "event": 2, "estimand": "ATO"},
    {
        "estimators": ["regression"],
        "times": 1,
        "measure": "time_lost",
        "outcome": "Surv(time / 4, time, cause)",
        "event": 1,
    },
]


@pytest.mark.parametrize("periods", [None, 4])
@pytest.mark.parametrize("options", QUESTIONS)
def test_the_sandwich_is_the_derivative_in_the_weights(options, periods):
    data, step = followed(periods=periods).assign(site=lambda d: d["site"] % 3), 1e-5
    linked = np.log if "times" not in options or "scale" in options else np.asarray

    def moved(site, by):
        return linked(
            numbers(ate(data.assign(w=data["w"] * (1 + by * (data["site"] == site))), weights="w", **options))[:, 0]
        )

    slopes = [(moved(site, step) - moved(site, -step)) / (2 * step) for site in range(3)]
    assert_same(numbers(ate(data, weights="w", cluster="site", **options))[:, 1], np.linalg.norm(slopes, axis=0), 1e-4)


@pytest.mark.parametrize("options", QUESTIONS)
def test_jackknife_replicates_are_the_estimates_without_each_cluster(options):
    data = followed(periods=6).assign(site=lambda d: d["site"] % 4)
    draws = ate(data, cluster="site", inference="jackknife", **options).draws
    assert_same(draws, [numbers(ate(data[data["site"] != site], **options))[:, 0] for site in range(4)], 1e-5)


@pytest.mark.parametrize("options", [{}, {"times": [0.5, 1]}, {"times": 1, "measure": "rmst", "censoring": "~ t"}])
def test_row_order_and_the_unit_of_time_do_not_matter(options):
    data = followed(periods=10)
    other = data.sample(frac=1, random_state=0).assign(time=lambda d: 8 * d["time"])
    rescaled = options | {"times": 8 * np.array(options["times"])} if options else options
    factor = 8 if "measure" in options else 1
    assert_same(
        numbers(ate(other, inference="auto", **rescaled)),
        factor * numbers(ate(data, inference="auto", **options)),
        1e-6,
    )


@pytest.mark.parametrize(
    "estimator", ["naive", "ipw", "aipw", "stratification", "matching", psf.Matching(replace=False)]
)
def test_without_censoring_a_risk_is_that_of_a_binary_outcome(estimator):
    data, options = (
        followed().assign(by_then=lambda d: 1 * (d["full"] <= 1)),
        {"estimators": estimator, "estimand": "ATT"},
    )
    call = partial(
        psf.ate, "t ~ factor(k)" if estimator == "aipw" else "t ~ x + v", data=data, inference="sandwich", **options
    )
    assert_same(numbers(call(outcome="Surv(full) ~ t", times=1)), numbers(call(outcome="by_then ~ t")), 1e-6)


def test_the_naive_hazard_ratio_is_statsmodels():
    data = followed(periods=5)
    fitted = PHReg(data["time"], data[["t"]], data["status"], ties="efron").fit()
    assert_same(numbers(ate(data, estimators="naive"))[0, 0], np.exp(fitted.params[0]), 1e-6)


def test_each_time_is_estimated_as_if_alone_and_the_measures_agree():
    data = followed()
    both = ate(data, times=[1, 0.4], inference="auto").tidy()
    assert both["time"].tolist()[:2] == [0.4, 1]
    for time, rows in both.groupby("time"):
        assert_same(
            rows[["estimate", "conf_low"]], ate(data, times=time, inference="auto").tidy()[["estimate", "conf_low"]]
        )
    assert_same(numbers(ate(data, times=1, measure="survival")), numbers(ate(data, times=1)) * [-1, 1])
    assert ate(data).tidy()["time"].isna().all() and "time" not in ate(data, "y").tidy()


def test_censoring_weights_remove_the_bias_of_informative_censoring():
    data = followed(60_000)
    truth = numbers(ate(data, "Surv(full)", call=psf.apo, times=2, estimators="ipw"))[:, 0]
    plain, weighted = (ate(data, call=psf.apo, times=2, estimators="ipw", censoring=c) for c in (None, "~ t"))
    assert np.abs(numbers(weighted)[:, 0] - truth).max() < 0.008 < np.abs(numbers(plain)[:, 0] - truth).min()


@pytest.mark.parametrize("measure", ["risk", "rmst"])
def test_the_coarse_grid_of_large_data_agrees_with_the_exact_sums(measure, monkeypatch):
    call = partial(ate, followed(3000), times=1.5, measure=measure, estimators=["regression", "aipw"])
    exact = numbers(call())
    monkeypatch.setattr("psformula.estimators.survival.grid.EXACT_CELLS", 0)
    assert 0 < np.abs((numbers(call()) - exact) / exact[:, 1:]).max() < 0.002


def test_memory_does_not_grow_as_rows_times_times():
    data = followed(20_000)
    tracemalloc.start()
    ate(data, times=1, estimators="aipw"), ate(data, call=psf.apo, estimators="ipw")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000 * 8 * 250


@pytest.mark.parametrize(
    ("coding", "event"),
    [
        (lambda s: s == 1, None),
        (lambda s: s + 1, None),
        (lambda s: 2 - s, 1),
        (lambda s: s.map({0: "alive", 1: "dead"}), None),
        (lambda s: s.map({0: "lost", 1: "died"}), "died"),
        (lambda s: pd.Categorical(s.map({0: "well", 1: "ill"}), ["well", "ill"]), None),
    ],
)
def test_every_coding_of_the_status_gives_the_same(coding, event):
    data = followed()
    assert_same(numbers(ate(data.assign(status=coding(data["status"])), event=event)), numbers(ate(data)))


def test_surv_takes_rs_keywords_and_expressions_and_drops_gaps():
    data = followed()
    expected = numbers(ate(data[5:]))
    data.loc[:2, "time"], data.loc[3:4, ["status", "cause"]] = np.nan, np.nan
    assert_same(numbers(ate(data, "Surv(event = cause > 0, time = time * 12)")), expected)


def test_competing_risks_add_up():
    data = followed(periods=5)
    risk = partial(ate, data, call=psf.apo, times=1, estimators=["naive", "ipw", "stratification", "matching"])
    assert_same(sum(numbers(risk("Surv(time, cause)", event=k))[:, 0] for k in (1, 2)), numbers(risk())[:, 0])
    assert ate(data, "Surv(time, cause)", event=1, times=1).primary == "ipw"
    assert "Cause-specific" in str(ate(data, "Surv(time, cause)", event=1))


def test_crossing_hazards_are_noted():
    data = followed(2000)
    assert "not proportional" not in str(ate(data))
    assert "not proportional" in str(ate(data.assign(time=data["time"] ** (1 + data["t"]))))


def test_an_arm_with_no_events_has_a_risk_and_no_hazard_ratio():
    data = followed().assign(status=lambda d: d["status"] * (1 - d["t"]))
    treated = ate(data, call=psf.apo, times=1, inference="auto").tidy().query("level == 1")
    assert (treated["estimate"].abs() < 1e-9).all() and (treated["conf_high"] > 0.005).all()
    with refused("an arm has no events.*t = 1"):
        ate(data)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"times": 3.5}, "3.5 lies outside.*ends at 3"),
        ({"times": [1, -1]}, "`times`"),
        ({"outcome": "Surv(x, status)", "z": "t"}, "also used as a covariate"),
        ({"outcome": "Surv(y - 9, status)"}, "cannot be negative"),
        ({"outcome": "Surv(date, status)"}, "holds dates"),
        ({"outcome": "Surv(time, time, status)"}, "end after it starts"),
        ({"outcome": "Surv(time, cause)"}, "several kinds of event"),
        ({"outcome": "Surv(time, k)", "event": 2}, "which rows were censored"),
        ({"outcome": "Surv(status, time)"}, "which rows were censored"),
        ({"outcome": "Surv(time, status, type='interval')"}, "not left or interval"),
        ({"outcome": "log(Surv(time, status))"}, "cannot be used here"),
        ({"outcome": "Surv(time, cause)", "event": 1, "times": 1, "estimators": "aipw"}, "competing risks"),
        ({"outcome": "Surv(time / 2, time, status)", "times": 1, "estimators": "aipw"}, "delayed entry"),
        ({"outcome": "Surv(time / 2, time, status)", "times": 1, "censoring": "~ x"}, "delayed entry"),
        ({"z": "dose"}, "continuous exposure"),
        ({"z": "arm", "estimators": "matching"}, "two levels only"),
        ({"scale": "difference"}, "`times` too"),
        ({"measure": "rmst"}, "`times` too"),
        ({"scale": "hazard_ratio", "times": 1}, "none for a hazard ratio"),
        ({"outcome": "Surv(time, cause)", "event": 1, "times": 1, "measure": "rmst"}, 'compete.*"time_lost"'),
        ({"times": np.timedelta64(1, "D")}, "durations are in days"),
        ({"censoring": "k ~ x"}, "k is not true or false"),
        ({"censoring": "I(status == 1) ~ x"}, "true in no censored row"),
        ({"family": "poisson"}, "`family`"),
        ({"times": 1, "estimators": "tmle"}, "time-to-event"),
        ({"outcome": "y", "times": 1}, "only with Surv"),
        ({"outcome": "event", "scale": "hazard_ratio"}, "only with Surv"),
    ],
)
def test_refusals(options, message):
    with refused(message):
        ate(followed().assign(date=pd.date_range("2020", periods=400)), **options)


def test_curves_plots_reports_and_comparisons(tmp_path):
    data = followed()
    curves = ate(data, call=psf.apo, measure="survival", estimators="ipw", inference="auto")
    table, ax = curves.tidy().query("level == 1"), curves.plot(Figure())
    assert table["estimate"].is_monotonic_decreasing and table["conf_high"].max() <= 1
    drawn = pd.Series(ax.lines[1].get_ydata(), ax.lines[1].get_xdata())
    assert_same(drawn[[0, *table["time"]]], [1, *table["estimate"]])
    assert {str(count) for count in data["t"].value_counts()} <= {text.get_text() for text in ax.texts}
    hazard, risks = ate(data, by="event"), ate(data, times=[0.5, 1], by="event", estimators=["aipw", "matching"])
    assert len(risks.heterogeneity()) == 4 and psf.compare({"HR": hazard, "Risk": risks}).plot(Figure())
    assert "Efron" in hazard.methods() and "at time 0.5 and 1" in risks.methods()
    assert all("Answer" in result.report(tmp_path / "r.md").read_text("utf-8") for result in (hazard, risks, curves))
    row = hazard.evalue().iloc[0]
    assert_same(row["evalue"], psf.evalue(row["estimate"], scale="hazard_ratio")["evalue"])
    root = np.sqrt(row["estimate"])
    assert_same(row["risk_ratio"], (1 - 0.5**root) / (1 - 0.5 ** (1 / root)))


@pytest.mark.parametrize("measure", ["risk", "survival"])
def test_a_curve_that_the_last_person_ends_is_not_certain(measure):
    data = followed(2000).assign(time=lambda d: d["full"].rank(), status=lambda d: d.index % 2)
    data.loc[data.groupby("t")["time"].idxmax(), "status"] = 1
    table = ate(data, call=psf.apo, times=2000, measure=measure, estimators="ipw", inference="auto").tidy()
    assert table["estimate"].to_numpy() == pytest.approx(1.0 * (measure == "risk"), abs=1e-9)
    assert (table["conf_high"] - table["conf_low"]).min() > 0.01


def test_few_left_at_the_horizon_widen_the_limits_of_a_risk_but_not_its_estimate():
    data = followed(3000).assign(end=np.linspace(0.001, 1.01, 3000))
    data = data.assign(time=np.minimum(data["full"], data["end"]), status=1 * (data["full"] <= data["end"]))
    plain, default = (ate(data, times=[0.3, 1], estimators="ipw", inference=k).tidy() for k in ("sandwich", "auto"))
    assert list(default["inference"]) == ["sandwich", "mover"]
    assert_same(default["estimate"], plain["estimate"])
    assert default["conf_low"][1] < plain["conf_low"][1] and default["conf_high"][1] > plain["conf_high"][1]


def test_an_arm_whose_risk_cannot_vary_does_not_let_rounding_choose_the_matching_error():
    """Everyone untreated has had the event by the horizon, so that risk has a variance of 0, give or take rounding."""
    for seed in range(10):
        data = followed(600, seed)
        data = data.assign(time=data["full"].where(data["t"] == 1, data["full"] / (1 + data["full"])), status=1)
        table = ate(data, call=psf.apo, times=1, estimators="matching").tidy()
        assert table["estimate"][0] == pytest.approx(1) and not table["note"].str.contains("negative variance").any()
