"""Exposures at several times, against statsmodels and finite differences."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from helpers import assert_same, numbers, refused
from scipy import stats
from scipy.special import expit, logit

import psformula as psf

SCORES = ["a1 ~ l1", "a2 ~ a1 + l1 + l2"]
OUTCOMES = ["{0} ~ a1 + l1", "{0} ~ a1 * a2 + l1 + l2 + a2:l2"]
DROPOUT = ["~ a1 + l1", "~ a2 + l2"]


def people(n=800, seed=0, strength=0.6):
    """a1 lowers l2, which raises a2 and y. Always against never changes y by 1 + 1 - 0.8."""
    rng = np.random.default_rng(seed)
    l1 = rng.normal(size=n)
    a1 = rng.binomial(1, expit(strength * l1))
    l2 = rng.normal(0.5 * l1 - 0.8 * a1)
    a2 = rng.binomial(1, expit(strength * l2 + 0.5 * a1))
    y = rng.normal(a1 + a2 + l1 + l2)
    columns = {"l1": l1, "a1": a1, "l2": l2, "a2": a2, "y": y, "event": 1 * (y > 0.5), "w": rng.integers(1, 4, n)}
    stays = np.cumprod(rng.random((2, n)) < expit([2 - 0.7 * l1 + 0.5 * a1, 2 - 0.7 * l2]), axis=0)
    return pd.DataFrame(
        columns | {"site": rng.integers(40, size=n), "g": rng.integers(2, size=n), "s1": stays[0], "s2": stays[1]}
    )


def with_dropout(data):
    later = {name: data[name].where(data["s1"] == 1) for name in ("l2", "a2")}
    return data.assign(**later, **{name: data[name].where(data["s2"] == 1) for name in ("y", "event")})


@pytest.fixture(scope="module")
def data():
    return people()


def glm(formula, rows, weights, binary=True, **options):
    family = sm.families.Binomial() if binary else sm.families.Gaussian()
    return smf.glm(formula, rows, family=family, var_weights=weights[rows.index], **options).fit(tol=1e-13)


def by_hand(data, outcome, dropout):
    """Always against never by the cumulative model, iterated regressions and TMLE, under the weights `w`."""
    w, binary = data["w"] * 1.0, outcome == "event"
    present = [data, *(data[data[f"s{k}"] == 1] if dropout else data for k in (1, 2))]
    inverse, numerator, so_far = pd.Series(1.0, data.index), 1, []
    for k, rows in enumerate(present[:2]):
        a = rows[f"a{k + 1}"]
        chances = (glm(f, rows, w).predict(rows) for f in (SCORES[k], ["a1 ~ 1", "a2 ~ a1"][k]))
        own, plain = (chance.where(a == 1, 1 - chance) for chance in chances)
        inverse, numerator = inverse / own, numerator * plain
        if dropout:
            inverse = inverse / glm(f"s{k + 1} {DROPOUT[k]}", rows, w).predict(rows)
        so_far.append(inverse)
    marginal = glm(f"{outcome} ~ I(a1 + a2)", present[2], w * inverse * numerator, binary)
    low, span, bound = (0, 1, 1e-15) if binary else (present[2]["y"].min(), np.ptp(present[2]["y"]), 0.0005)

    def iterated(level, targeted):
        response = data[outcome]
        for k in (1, 0):
            rows = present[k + 1].assign(q=response)
            response = glm(OUTCOMES[k].format("q"), rows, w, binary).predict(present[k].assign(a1=level, a2=level))
            if targeted:
                logits = logit(((response - low) / span).clip(bound, 1 - bound))
                rows = rows[(rows[["a1", "a2"][: k + 1]] == level).all(axis=1)]
                shift = glm("q ~ 1", rows.assign(q=(rows["q"] - low) / span), w * so_far[k], offset=logits[rows.index])
                response = low + span * expit(logits + shift.params.item())
        return np.average(response, weights=w)

    ends = marginal.predict(pd.DataFrame({"a1": [0, 1], "a2": [0, 1]}))
    return [ends[1] - ends[0], *(iterated(1, targeted) - iterated(0, targeted) for targeted in (False, True))]


def ours(data, outcome="y", dropout=False, **options):
    options = {"weights": "w", "inference": "sandwich", "censoring": DROPOUT if dropout else None, **options}
    data = with_dropout(data) if dropout else data
    calls = {f"{outcome} ~ I(a1 + a2)": "ipw", tuple(f.format(outcome) for f in OUTCOMES): ["regression", "tmle"]}
    return np.vstack([numbers(psf.ate(SCORES, f, data, estimators=names, **options)) for f, names in calls.items()])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("outcome", ["y", "event"])
@pytest.mark.parametrize("dropout", [False, True])
def test_estimates_are_those_of_the_definitions(data, outcome, dropout):
    assert_same(ours(data, outcome, dropout)[:, 0], by_hand(data, outcome, dropout), rtol=1e-6)


@pytest.mark.parametrize(("outcome", "dropout"), [("y", True), ("event", False)])
def test_errors_allow_for_every_model(data, outcome, dropout):
    data, step = data.assign(site=data["site"] % 8), 1e-5
    found = ours(data, outcome, dropout, cluster="site")
    moved = [
        ours(data.assign(w=data["w"] * (1 + step * (data["site"] == k))), outcome, dropout)[:, 0] for k in range(8)
    ]
    assert_same(found[:, 1], np.linalg.norm((moved - found[:, 0]) / step, axis=0), rtol=1e-3)


@pytest.mark.parametrize("inference", ["auto", "jackknife", "bootstrap", "bayesian_bootstrap"])
def test_other_kinds_of_interval_agree_with_the_sandwich(data, inference):
    options = {"draws": 300, "seed": 1} if "bootstrap" in inference else {}
    assert_same(ours(data, dropout=True, inference=inference, **options), ours(data, dropout=True), rtol=0.15)


def test_ordinary_regression_fails_and_either_set_of_models_suffices_for_tmle():
    data = people(30_000)
    assert smf.ols("y ~ a1 + a2 + l1 + l2", data).fit().params[["a1", "a2"]].sum() > 1.9
    right = [formula.format("y") for formula in OUTCOMES]
    for scores, outcomes, sound in (
        (SCORES, "y ~ a1 * a2", {"ipw", "regression", "tmle"}),
        (["a1 ~ 1", "a2 ~ a1"], right, {"regression", "tmle"}),
        (SCORES, ["y ~ a1", "y ~ a1 + a2"], {"ipw", "tmle"}),
    ):
        table = psf.ate(scores, outcomes, data).tidy()
        assert set(table["estimator"][(table["estimate"] - 1.2).abs() < 3 * table["std_error"]]) == sound


def test_stabilising_matters_only_to_a_model_that_is_not_saturated(data):
    both = {"stabilised": "ipw", "not": psf.IPW(stabilise=False), "capped": psf.IPW(truncate=0.95)}
    saturated, additive = (numbers(psf.ate(SCORES, f, data, estimators=both)) for f in ("y ~ a1 * a2", "y ~ a1 + a2"))
    assert_same(saturated[0], saturated[1])
    assert abs(additive[0, 0] - additive[1, 0]) > 1e-4 and abs(saturated[0, 0] - saturated[2, 0]) > 0.01
    assert_same(saturated[0], numbers(psf.ate(SCORES, ["y ~ a1", "y ~ a2"], data, estimators="ipw"))[0], rtol=0.01)


def test_histories_labels_and_row_order(data):
    expected = psf.ate(SCORES, "y ~ a1 * a2 + l1", data, at=[(0, 1), (1, 1), (1, 0)]).tidy()
    assert expected["level"].tolist()[:2] == [(1, 1), (1, 0)] and set(expected["reference"]) == {(0, 1)}
    words = data.assign(**{a: data[a].map({0: "placebo", 1: "drug"}) for a in ("a1", "a2")}).sample(
        frac=1, random_state=0
    )
    at = [("drug", "drug"), ("drug", "placebo")]
    found = psf.ate(SCORES, "y ~ a1 * a2 + l1", words, at=at, reference=("placebo", "drug"))
    assert_same(numbers(found), expected[["estimate", "std_error"]])
    means = psf.apo(SCORES, "y ~ a1 * a2", data, estimators="naive").tidy()["estimate"]
    assert_same(means, data.groupby(["a1", "a2"])["y"].mean()[[(0, 0), (1, 1)]])


def test_a_treatment_that_is_never_stopped_allows_never_and_always(data):
    data = data.assign(a2=data["a2"] | data["a1"])
    assert np.isfinite(numbers(psf.ate(SCORES, "y ~ a1 + a2", data))).all()
    with refused(r"could have followed \(a1, a2\) = \(1, 0\)"):
        psf.ate(SCORES, "y ~ a1 + a2", data, at=[(0, 0), (1, 0)])


def test_dropout_is_no_gap_and_one_formula_serves_each_time(data):
    gappy = with_dropout(data)
    result = psf.ate(SCORES, "y ~ a1 * a2", gappy, censoring="~ a1 + a2 + l1 + l2")
    assert result.n == len(data) and not any(note.warn for note in result.notes)
    assert_same(
        numbers(result), numbers(psf.ate(SCORES, "y ~ a1 * a2", gappy, censoring=["~ a1 + l1", "~ a1 + a2 + l1 + l2"]))
    )
    returned = gappy.assign(y=gappy["y"].mask(gappy["a2"].isna(), 1000))
    assert_same(numbers(result), numbers(psf.ate(SCORES, "y ~ a1 * a2", returned, censoring="~ a1 + a2 + l1 + l2")))
    assert result.scores["a2"].isna().equals(gappy["a2"].isna())
    with pytest.warns(psf.PsformulaWarning, match="Dropped"):
        assert psf.ate(SCORES, "y ~ a1 * a2", gappy).n == data["s2"].sum()


def test_diagnostics_at_each_time_and_every_output(data, tmp_path):
    design = psf.propensity(SCORES, data, by="g")
    balance = design.balance().tidy().query("variable == 'l2'").groupby("estimator")["smd"].max()
    assert balance["ipw"] < 0.15 < 0.4 < balance["unadjusted"] and set(design.overlap().tidy()["time"]) == {1, 2}
    followers = design.histories().query("time == 2").groupby("history")["n"].sum()
    assert followers.tolist() == data.groupby(["a1", "a2"]).size()[[(0, 0), (1, 1)]].tolist()
    result = psf.ate(design, "event ~ a1 * a2", scale="ratio", labels={"a2": "Second dose"})
    parts = [psf.ate(SCORES, "event ~ a1 * a2", rows, scale="ratio") for _, rows in data.groupby("g")]
    assert_same(numbers(result), np.vstack(list(map(numbers, parts))))
    page = result.report(tmp_path / "r.md").read_text("utf-8")
    assert "marginal structural model" in page and "Second dose = 1" in str(result.balance())
    assert str(pickle.loads(pickle.dumps(result))) == str(result) and len(psf.compare({"a": result}).tidy()) == 8
    assert result.overlap().plot(kind="weights") and parts[0].weights().mean() == pytest.approx(1, abs=0.05)


def test_completed_frames_and_survey_strata(data):
    frames = [data.assign(l2=data["l2"] + np.random.default_rng(k).normal(0, 0.1, len(data))) for k in range(2)]
    pooled = psf.ate(SCORES, "y ~ a1 * a2", frames, weights="w", survey_strata="g")
    each = [numbers(psf.ate(SCORES, "y ~ a1 * a2", frame, weights="w"))[:, 0] for frame in frames]
    assert_same(numbers(pooled)[:, 0], np.mean(each, axis=0))
    assert len(pooled.balance().tidy()) == 8


def test_exploding_weights_mark_the_rows_that_use_them(data):
    assert not psf.ate(SCORES, "y ~ a1 * a2", data).tidy()["marked"].any()
    table = psf.ate(SCORES, "y ~ a1 * a2", people(5000, strength=3)).tidy()
    assert set(table["estimator"][table["marked"]]) == {"ipw", "tmle"}


def test_a_history_that_nobody_follows_needs_a_model(data):
    data = data.assign(a3=((data["a1"] + data["a2"] < 2) & (data["g"] == 1)) * 1)
    with pytest.warns(psf.PsformulaWarning, match=r"Few people.*0 for"):
        table = psf.ate([*SCORES, "a3 ~ l2"], "y ~ I(a1 + a2 + a3)", data).tidy().set_index("estimator")
    assert table.loc["ipw", "std_error"] > 0 and "Too few people follow" in table.loc["tmle", "note"]


@pytest.mark.parametrize(
    ("scores", "outcome", "options", "message"),
    [
        (["a1 ~ l1 + a2", "a2 ~ l2"], "y ~ a1", {}, "uses a2 before"),
        (["a1 ~ l1", "a2 ~ a2 + l2"], "y ~ a1", {}, "uses a2 before"),
        (SCORES, ["y ~ a1 + a2", "y ~ a2"], {}, "uses a2 before"),
        (SCORES, "y ~ a1 + a2 + l2", {}, "no marginal structural model.*block"),
        (SCORES, "y ~ l1", {}, "with exposures"),
        (SCORES, ["y ~ a1"], {}, "each of the 2 times"),
        (SCORES, ["l2 ~ a1", "y ~ a2"], {}, "same outcome"),
        (["a1 ~ l1", "a2 ~ y"], "y ~ a1", {}, "also used as a covariate"),
        (["a1 ~ l1", "a1 ~ l2"], "y ~ a1", {}, "wide data.*pivot"),
        (["g1 ~ l1", "g2 ~ l2"], "y ~ g1", {}, "wide data.*pivot"),
        (["a1 ~ .", "a2 ~ l2"], "y ~ a1", {}, "dot"),
        (["a1 ~ l1", "w ~ l2"], "y ~ a1", {}, "binary at each"),
        (["a1 ~ l1"], "y ~ a1", {}, "two or more"),
        (SCORES, "Surv(w, event) ~ a1", {}, "numeric or binary"),
        (SCORES, "w ~ a1 + offset(log(w))", {}, "offset"),
        (SCORES, "y ~ a1", {"at": [0, 1]}, "histories of 2"),
        (SCORES, "y ~ a1", {"at": [(0, 0), (1, 2)]}, "not a level of a2"),
        (SCORES, "y ~ a1", {"censoring": ["~ a2", "~ a2"]}, "uses a2 before"),
        (SCORES, "y ~ a1", {"estimand": "ATT"}, "`estimand`.*several times"),
        (SCORES, "y ~ a1", {"trim": "crump"}, "`trim`.*several times"),
        (SCORES, "y ~ a1", {"learners": "auto"}, "`learners`.*several times"),
        (SCORES, "y ~ a1", {"missing": "impute"}, "`missing`.*several times"),
        (SCORES, "y ~ a1", {"scores": 0.5}, "`scores`.*several times"),
        (SCORES, "w ~ a1", {"family": "gamma"}, "`family`.*several times"),
        (SCORES, "y ~ a1", {"estimators": "aipw"}, "time-varying"),
        (SCORES, "y ~ a1", {"estimators": "matching"}, "time-varying"),
        (SCORES, "y ~ a1", {"estimators": "ipw_ht"}, "time-varying"),
        ("a1 ~ l1", "y ~ a1", {"estimators": psf.IPW(stabilise=False)}, "`stabilise`"),
    ],
)
def test_refusals(data, scores, outcome, options, message):
    with refused(message):
        psf.ate(scores, outcome, data, **options)


@pytest.mark.parametrize(
    "ask",
    [
        lambda d: d.table1(),
        lambda d: d.match(),
        lambda d: d.propensity_model,
        lambda d: d.balance("w"),
        lambda d: d.strata(),
    ],
)
def test_what_a_design_of_several_times_does_not_offer(data, ask):
    with refused("several times|time-varying"):
        ask(psf.propensity(SCORES, data))


def test_a_model_of_a_history_knows_no_more_than_the_few_clusters_that_began_it(data):
    few = data.assign(a1=1 * (data["site"] < 4))
    table = psf.ate(SCORES, "y ~ a1 + a2", few, cluster="site", estimators=["regression", "ipw"]).tidy()
    errors_wide = (table["conf_high"] - table["estimate"]) / table["std_error"]
    assert errors_wide.min() > stats.t.ppf(0.975, 5)
