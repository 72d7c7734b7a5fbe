"""Counts, curves and sentences are true of their call, and each remedy is one that the user has not tried."""

import re
import warnings
from functools import partial

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, cohort, followed, numbers, refused
from matplotlib.figure import Figure
from scipy.special import expit

import psformula as psf

pytestmark = pytest.mark.filterwarnings("ignore::psformula.PsformulaWarning")


def flat(shown):
    return " ".join(str(shown).split())


def section(result, folder, title):
    text = result.report(folder / "report.md").read_text()
    return flat(text.split(f"## {title}\n")[1].split("\n## ")[0])


def random_call(rng):
    """The data, the result, the rows that it keeps, and those that its primary row rests on."""
    data, options = followed(500, rng.integers(99)), {}
    for name, share in (("t", 0.03), ("x", 0.1), ("g", 0.05)):
        data[name] = data[name].mask((rng.random(500) < share) & (rng.random() < 0.6))
    options |= {"weights": "w"} if rng.random() < 0.4 else {}
    options |= {"by": "g"} if rng.random() < 0.4 else {}
    options |= [{}, {"missing": "indicator"}, {"missing": psf.Impute(2), "seed": 1}][rng.integers(3)]
    design = psf.propensity("t ~ x + I(k > 2)", data, **options)
    is_matched = rng.random() < 0.5 and "seed" not in options
    design = design.match(replace=False, caliper=0.1) if is_matched else design
    is_time = rng.random() < 0.5
    call = partial(psf.ate, design, **({} if is_matched else {"estimators": "ipw"}))
    result = call("Surv(time, status) ~ t", times=1) if is_time else call("event ~ t")
    data["had"] = (data["status"] * (data["time"] <= 1)) if is_time else data["event"]
    causes = ["t", *["x"] * ("missing" not in options), *["g"] * ("by" in options)]
    kept = data.dropna(subset=causes)
    return data, causes, result, kept, kept[design.weights > 0] if is_matched else kept


@pytest.mark.parametrize("seed", range(24))
def test_every_count_is_one_of_the_data(seed):
    data, causes, result, kept, used = random_call(np.random.default_rng(seed))
    keys = ["g"] * ("g" in causes) + ["t"]
    expected = used.groupby(keys)["had"].agg(["size", "sum"]).to_numpy().tolist()
    assert [list(map(int, line)) for line in re.findall(r"\nt = \d +(\d+) +(\d+)", str(result))] == expected
    assert f"{len(kept)} used, {500 - len(kept)} dropped" in flat(result)
    gaps = {name: str(count) for name, count in data[causes].isna().sum().items() if count}
    assert dict(re.findall(r"(\w+): (\d+)", "".join(re.findall(r"dropped \(missing (.*?)\)", flat(result))))) == gaps
    assert ("with complete data" in flat(result)) <= kept["x"].notna().all()
    lines = psf.compare({"one": result}).tidy().query("primary")
    assert (lines["n"].sum(), lines["events"].sum()) == (len(used), used["had"].sum())
    assert f"{(used['t'] == 0).sum()} with t = 0" in result.methods() and "subgroups" not in result.methods() * (
        len(keys) < 2
    )

    table = result.table1(extra="I(k > 2)").tidy()
    for sample, rows in (("before", kept), ("after", used)):
        own, arms = (
            table[table["sample"] == sample],
            rows.assign(high=rows["k"] > 2, gap=rows["x"].isna()).groupby(keys),
        )
        assert own.query("variable == 'I(k > 2)'")["count"].tolist() == arms["high"].sum().tolist()
        assert (
            own.query("variable == 'x'")[["n", "missing"]].to_numpy().tolist()
            == arms["gap"].agg(["size", "sum"]).to_numpy().tolist()
        )


@pytest.mark.parametrize(("estimator", "tolerance"), [("ipw", 1e-8), ("matching", 1e-8), ("regression", 0.004)])
def test_a_drawn_curve_is_the_estimate_at_every_time(estimator, tolerance):
    call = partial(psf.apo, "t ~ x", "Surv(time, status) ~ t", followed(1200), estimators=estimator, estimand="ATT")
    times = np.linspace(0.05, 2.8, 25)
    for level, line in enumerate(call().plot(ax=Figure()).lines[:2]):
        drawn = line.get_ydata()[np.searchsorted(line.get_xdata(), times, "right") - 1]
        assert np.abs(drawn - call(times=times).tidy().query(f"level == {level}")["estimate"]).max() < tolerance


def test_matched_curves_end_with_the_matched_rows_and_count_only_them():
    data = followed(600)
    matched = psf.propensity("t ~ x", data).match(replace=False, caliper=0.02)
    data.loc[matched.weights == 0, "time"] += 5
    data.loc[data["time"] == 3, "status"] = 0
    ax = psf.apo(matched, "Surv(time, status) ~ t").plot(ax=Figure())
    assert [text.get_text() for text in ax.texts].count(str(len(matched.data) // 2)) == 2


def test_weights_hold_those_for_censoring():
    """Censoring has the hazard exp(0.6 x) / 2, so the true weights are known."""
    data = followed(8000)
    result = psf.apo("t ~ 1", "Surv(time, status) ~ t", data, times=1, censoring="~ x", estimators="ipw")
    weights, hazards, until = result.weights(), np.exp(0.6 * data["x"].to_numpy()) / 2, np.minimum(data["time"], 1)
    factors = weights / psf.propensity("t ~ 1", data).weights()
    rest = np.log(factors) - hazards * until  # What is left depends on the time alone.
    assert factors.max() > 3 and rest[until == 1].std() < 0.05 and "for `censoring`" in str(result.overlap())
    assert result.overlap().tidy()["max_weight"].max() == weights.max()


def test_the_report_asks_of_the_treated_and_lists_what_follow_up_and_gaps_assume(tmp_path):
    data = followed().assign(x=lambda d: d["x"].mask(d["k"] == 1), start=lambda d: d["time"] * (d["k"] == 2) / 2)
    options = {"estimand": "ATT", "missing": psf.Impute(2), "estimators": "regression"}
    result = psf.ate("t ~ x", "Surv(start, time, status) ~ t", data, times=1, **options)
    assert "among those with t = 1, had their t" in section(result, tmp_path, "Question")
    assumed = section(result, tmp_path, "Assumptions")
    censored = ((data["status"] == 0) & (data["time"] < 1)).sum()
    assert all(
        words in assumed for words in (f"{censored} rows were censored", "Independent entry", "Missing at random")
    )
    assert "censor" not in section(psf.ate("t ~ v", "y ~ t", data, estimators="ipw"), tmp_path, "Assumptions")


def test_the_methods_say_which_steps_are_the_packages_own_and_claim_no_idle_check():
    assert "own extension" in psf.ate("t ~ x", "y ~ t", cohort(60), estimators="ipw").methods()
    assert "own variant of Korn" in psf.ate("t ~ x", "event ~ t", cohort(60), estimators="ipw").methods()
    assert "Balance" not in psf.ate("t ~ 1", "y ~ t", cohort(), estimators="ipw").methods()


def test_poor_overlap_is_said_once_and_first():
    data = cohort(600).assign(t=lambda d: np.random.default_rng(0).random(600) < expit(2.5 * d["x"]))
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = psf.ate("t ~ x + v", "y ~ t", data)
    expected, rows, needed = map(int, re.search(r"size of (\d+) of (\d+), where it needs (\d+)", flat(result)).groups())
    assert len(caught) == 1 and expected < needed < rows and "Poor balance" not in str(result)
    assert str(result).index("Warning: Poor overlap") < str(result).index("[1]")


def test_those_who_can_no_longer_stop_are_not_in_the_balance():
    rng = np.random.default_rng(0)
    data = cohort(3000).assign(later=lambda d: d["t"] | rng.binomial(1, expit(0.4 * d["v"] - 0.5)))
    result = psf.ate(["t ~ x + v", "later ~ t + x + v"], "y ~ t + later", data, estimators="ipw")
    assert result.balance().tidy().query("estimator == 'ipw'")["smd"].abs().max() < 0.1 and "Poor" not in str(result)


def test_analyses_with_one_label_keep_their_columns(data):
    results = {name: psf.ate(f"t ~ {name}", "y ~ t", data, estimators="ipw") for name in ("x", "v")}
    text = str(psf.compare(results, labels={"x": "Adjusted", "v": "Adjusted"}))
    assert all(f"{result['ipw']['estimate']:.3f}" in text for result in results.values())


def test_a_result_gives_an_estimators_lines(data):
    one, several = psf.ate("t ~ x", "y ~ t", data), psf.ate("arm ~ x", "y ~ arm", data)
    assert one["aipw"]["estimate"] == one.tidy().set_index("estimator")["estimate"]["aipw"] and "aipw" in one
    assert several["ipw"]["contrast"].tolist() == ["b vs a", "c vs a"]
    with refused("one of .*aipw"):
        one["aiwp"]


def test_a_list_of_columns_gives_their_combinations(data):
    data["g"] = data["g"].mask(data.index < 5)
    result = psf.ate("t ~ x", "y ~ t", data, by=["g", "I(k > 2)"], estimators="ipw")
    alone = [
        numbers(psf.ate("t ~ x", "y ~ t", rows, estimators="ipw"))[0] for _, rows in data.groupby(["g", data["k"] > 2])
    ]
    assert_same(numbers(result), alone)
    assert result.tidy()["g"].tolist() == np.repeat(["east", "north", "west"], 2).tolist() and result.n == 495
    assert "where East, k > 2" in result.summary(labels={"g = east": "East"})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: psf.ate(d, "t ~ x", "y ~ t"), "frame stands where `propensity`"),
        (lambda d: psf.ate("t ~ x", d), "frame stands where `outcome`"),
        (lambda d: psf.propensity(d, "t ~ x"), "frame stands where `formula`"),
        (lambda d: psf.ate("t ~ x", "y ~ t", d, weights=d["w"]), "weights='w'"),
        (lambda d: psf.ate("t ~ x", "y ~ t", d, by="t"), "cannot be the exposure"),
        (lambda d: psf.ate("t ~ x", "y ~ t", d, by="I(y > 3)"), "reads y, which the exposure"),
        (lambda d: psf.ate("t ~ x", "Surv(time, status) ~ t", d, by=["g", "status"]), "reads status"),
        (lambda d: psf.ate(["t ~ x", "event ~ t + v"], "y ~ t * event", d, by="I(v > 0)"), "reads v.*first propensity"),
        (lambda d: psf.ate("t ~ x", "I(y - x) ~ t", d, by="I(y > x + 4)"), "reads y, which"),
        (lambda d: psf.ate("t ~ x", "y ~ t", d, by="v"), r"cut\("),
        (lambda d: psf.ate("t ~ x", "y ~ t", d.head(80), by="v"), r"cut\("),
        (lambda d: psf.ate("t ~ x", 'Surv(time, status, type="left") ~ t', d), "interval censoring"),
        (
            lambda d: psf.ate("t ~ x", "Surv(time) ~ t", d.assign(time=d["time"][:99]), missing="impute"),
            r'"drop"[^"]*$',
        ),
    ],
)
def test_advice_fits_the_mistake(call, message):
    with refused(message):
        call(followed())


def test_surv_takes_its_type():
    call = partial(psf.ate, "t ~ x", data=followed(), estimators="ipw")
    assert_same(numbers(call('Surv(time, status, type="right") ~ t')), numbers(call("Surv(time, status) ~ t")))


def test_a_model_with_indicators_predicts_from_the_raw_columns(data):
    data[["x", "g"]] = data[["x", "g"]].mask(pd.DataFrame({"x": data["k"] == 1, "g": data["w"] == 1}))
    design = psf.propensity("t ~ x * v + g", data, missing="indicator")
    assert_same(design.propensity_model.predict(data), design.scores)


def test_limits_hold_before_the_work(monkeypatch):
    wide = pd.DataFrame(np.where(np.eye(60, 20), np.nan, 1) * np.random.default_rng(0).normal(size=(60, 20)))
    with refused("Too many products"):
        psf.propensity(
            "z ~ " + ":".join(wide.add_prefix("c")), wide.add_prefix("c").assign(z=wide.index % 2), missing="indicator"
        )
    monkeypatch.setattr(psf.limits, "COX_CELLS", psf.limits.COX_CELLS._replace(most=1000))
    call = partial(psf.ate, "t ~ x + v", "Surv(time, status) ~ t", followed(), times=1)
    with refused('in a Cox model.*estimators="ipw"'):
        call()
    assert np.isfinite(numbers(call(estimators="ipw"))).all()


def test_a_coverage_of_all_has_a_monte_carlo_interval():
    study = psf.simulate(lambda n, rng: cohort(n), ("t ~ x + v + g", "y ~ t"), truth=0, n=100, replicates=5, seed=1)
    assert set(study["coverage"]) <= {0, 1}
    bars = np.vstack([bar for own in study.plot("coverage", Figure()).collections for bar in own.get_segments()])
    assert ((bars[:, 0] > 0.3) & (bars[:, 0] < 0.7)).any()


def test_a_drawn_curve_has_the_events_at_time_0_and_the_sampling_weights():
    data = followed(900).assign(time=lambda d: np.floor(40 * d["time"]) / 40)
    call = partial(psf.apo, "t ~ x", "Surv(time, status) ~ t", data, weights="w", estimators="ipw")
    line, times = call().plot(ax=Figure()).lines[0], np.arange(0.01, 2.5, 0.025)
    drawn = line.get_ydata()[np.searchsorted(line.get_xdata(), times, "right") - 1]
    assert drawn[0] > 0
    assert_same(drawn, call(times=times).tidy().query("level == 0")["estimate"], 1e-6)


def test_imputed_and_trimmed_curves_are_pooled_and_count_the_mean_of_the_data_sets():
    data = followed().assign(x=lambda d: d["x"].mask(d["k"] == 1))
    result = psf.apo("t ~ x + v", "Surv(time, status) ~ t", data, missing=psf.Impute(3), seed=1, trim=(0.3, 0.6))
    treated = round(data["t"][result.scores.index.get_level_values(1)].sum() / 3)
    assert result["ipw"]["std_error"].notna().all() and re.search(rf"\nt = 1 +{treated} ", str(result))
    assert str(treated) in [text.get_text() for text in result.plot(ax=Figure()).texts]


def test_a_dot_leaves_out_each_column_of_the_subgroups(data):
    columns = data[["t", "y", "x", "g", "event"]]
    assert "Dropped" not in str(psf.ate("t ~ . - y", "y ~ t", columns, by=columns.columns[-2:], estimators="ipw"))
