"""No coding is guessed: events, codes for missing, the order of labels, dates, zeros and supplied scores."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import assert_same, cohort, fit, numbers, refused

import psformula as psf


@pytest.mark.parametrize("codes", [(1, 2), (2, 1), (0, 2), (-1, 1), ("1", "2"), (1.5, 2.5)])
@pytest.mark.parametrize("dtype", [None, "category"])
def test_two_numbers_need_an_event(data, codes, dtype):
    coded = data.assign(event=data["event"].map(dict(enumerate(codes))).pipe(lambda c: c.astype(dtype or c.dtype)))
    with refused("event=.*gaussian"):
        psf.ate("t ~ x", "event ~ t", coded)
    options = {"outcome": "event ~ t", "scale": "odds_ratio"}
    assert_same(fit(coded, event=codes[1], **options), fit(data, **options))


def test_the_event_can_be_any_value(data):
    assert_same(fit(data, outcome="event ~ t", event=0), fit(data, outcome="I(1 - event) ~ t"))
    assert_same(fit(data, outcome="arm ~ t", event="b"), fit(data, outcome="I(arm == 'b') ~ t"))
    assert_same(
        fit(data, outcome="I(event + 1) ~ t", family="gaussian", estimators="aipw"),
        fit(data, outcome="event ~ t", family="gaussian", estimators="aipw"),
    )
    with refused("`event` is not a level"):
        psf.ate("t ~ x", "event ~ t", data, event=2)
    with pytest.warns(psf.PsformulaWarning, match="alphabet makes 'survived' the event"):
        psf.ate("t ~ x", "event ~ t", data.assign(event=data["event"].map({0: "survived", 1: "died"})))


def notes_on(column, formulas=("t ~ u", "y ~ t")):
    data = cohort(len(column)).assign(u=column)
    return " ".join(note.text for note in psf.ate(*formulas, data, estimators="naive").notes if note.warn)


RNG = np.random.default_rng(0)
COLUMNS = {
    "yes or no": RNG.integers(0, 2, 600),
    "scale": RNG.integers(1, 6, 600),
    "age": RNG.integers(18, 91, 600),
    "bmi": RNG.normal(27, 4, 600).round(1),
    "income": RNG.lognormal(10, 1, 600).round(),
    "change": RNG.integers(-1, 4, 600),
    "visits": RNG.poisson(2.5, 600),
}


def with_codes(name, codes, rows=6):
    return np.concatenate([np.repeat(codes, rows), COLUMNS[name][rows * len(codes) :]])


@pytest.mark.parametrize(
    ("name", "codes", "rows"),
    [
        ("yes or no", [9], 1),
        ("yes or no", [-1], 0),
        ("scale", [9], 6),
        ("scale", [7, 9], 6),
        ("scale", [-9, -8], 6),
        ("scale", [-1], 6),
        ("age", [999], 1),
        ("age", [-99, 999], 6),
        ("age", [777, 888], 6),
        ("bmi", [99.9], 2),
        ("income", [-9], 6),
        ("income", [9999999], 6),
    ],
)
def test_a_code_for_missing_is_named(name, codes, rows):
    column, named = with_codes(name, codes, rows), f"u has {', '.join(map(str, codes))} in {rows * len(codes)} row"
    for formulas in (("t ~ u", "y ~ t"), ("t ~ x", "u ~ t"), ("t ~ I(u > 2)", "y ~ t")):
        assert (named in notes_on(column, formulas)) == bool(rows)
    assert not notes_on(column, ("t ~ factor(u)", "y ~ t"))


@pytest.mark.parametrize(
    "column",
    [
        *COLUMNS.values(),
        with_codes("age", [99]),
        with_codes("age", [98, 99], 1),
        2 * COLUMNS["yes or no"] - 1,
        9 * COLUMNS["yes or no"],
    ],
)
def test_a_real_value_is_not(column):
    assert not notes_on(column)


def test_a_code_that_the_formula_handles_is_not():
    assert "far from" not in notes_on(with_codes("age", [999]), ("t ~ ifelse(u == 999, NA, u)", "y ~ t"))


def test_only_a_chosen_order_says_who_is_treated(data):
    text = data.assign(t=data["t"].map({0: "Comparison", 1: "Assigned"}))
    as_met = pa.Table.from_pandas(text.drop(columns="t")).append_column("t", pa.array(text["t"]).dictionary_encode())
    for frame in (text.astype({"t": "category"}), pl.from_pandas(text).cast({"t": pl.Categorical}), as_met):
        with refused("reference=.*focal="):
            psf.ate("t ~ x", "y ~ t", frame, estimand="ATT")
    chosen = pl.from_pandas(text).cast({"t": pl.Enum(["Comparison", "Assigned"])})
    assert_same(fit(chosen, estimand="ATT"), fit(data, estimand="ATT"))


def test_only_ordered_labels_can_be_ranked(data):
    grades = pd.qcut(data["cost"], 3, labels=["low", "mid", "high"])
    expected = fit(data.assign(u=grades != "low"), "t ~ u")
    assert_same(fit(data.assign(u=grades), "t ~ I(u >= 'mid')"), expected)
    for column in (grades.astype(str), grades.astype(str).astype("category"), grades.cat.as_unordered()):
        with refused("no order"):
            psf.ate("t ~ I(u >= 'mid')", "y ~ t", data.assign(u=column))
        assert_same(fit(data.assign(u=column), "t ~ I(ordered(u, c('low', 'mid', 'high')) >= 'mid')"), expected)


@pytest.mark.parametrize(
    "form",
    [
        "%d %B %Y",
        "%B %d, %Y",
        "%d%b%Y",
        "%b-%y",
        "%A, %d %B %Y",
        "%a %b %d %Y",
        "%Y-%m",
        "%d%b%Y:%H:%M:%S",
        "%dth of %B %Y",
        "%d.%m.%Y",
    ],
)
def test_dates_in_words_are_not_categories(data, form):
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(11 * data["site"], unit="D")
    with refused("dates as text"):
        psf.ate("t ~ u", "y ~ t", data.assign(u=days.dt.strftime(form)))
    assert np.isfinite(fit(data.assign(u=days.dt.strftime("%B")), "t ~ u", estimators="ipw")).all()


def test_zeros_from_a_sas_transport_file(data):
    data = data.astype({"t": float, "event": float}).assign(
        cigs=data["x"].clip(0), w=data["w"] - 1.0, g=data["k"] % 2 * 1.0
    )
    call = {"propensity": "t ~ I(cigs > 0)", "outcome": "event ~ t", "weights": "w", "by": "g", "scale": "odds_ratio"}
    result = psf.ate(data=data.replace(0.0, 5.397605346934028e-79), **call)
    assert str(result) == str(psf.ate(data=data, **call))


def test_32_bit_decimals_compare_as_they_were_typed(data):
    data["u"] = 5.5 + data["k"] / 10
    assert_same(fit(data.astype({"u": "float32"}), "t ~ I(u >= 5.7)"), fit(data, "t ~ I(k >= 2)"))


def test_long_integer_labels(data):
    expected = fit(data.drop(3), "t ~ factor(k)")
    long = data.assign(k=(data["k"] + 10**17).astype("Int64").where(data.index != 3))
    for frame in (long, long.astype({"k": object}), pl.from_pandas(long)):
        assert_same(fit(frame, "t ~ factor(k)"), expected)
    assert_same(fit(long, "t ~ I(k == 100000000000000002)"), fit(data.drop(3), "t ~ I(k == 2)"))
    with refused(r"too long.*factor\(k\)"):
        psf.ate("t ~ k", "y ~ t", long)


@pytest.mark.parametrize("shift", [1e2, 2e3, 2e4, 1e6, 1e9, 1e12, 1e14])
@pytest.mark.parametrize(
    "terms", ["u", "u + I(u^2)", "poly(u, 3, raw=TRUE)", "u * v + I(u^2) * v", "poly(u, 5, raw=TRUE)"]
)
def test_values_far_from_zero_keep_their_terms_or_are_refused(data, terms, shift):
    data["u"] = (8 * data["x"]).round()
    expected = fit(data, f"t ~ {terms}", estimators=["ipw", "regression"])
    try:
        found = fit(data.assign(u=data["u"] + shift), f"t ~ {terms}", estimators=["ipw", "regression"])
    except psf.PsformulaError as error:
        assert "Rounding" in str(error) and shift ** int(max("1", *filter(str.isdigit, terms))) > 1e11
        return
    assert_same(found, expected, 2e-3)


def test_a_dose_far_from_zero_is_right_or_refused(data):
    expected = fit(data, "dose ~ x", "y ~ dose + I(dose^2)")
    assert_same(fit(data.assign(dose=data["dose"] + 2000), "dose ~ x", "y ~ dose + I(dose^2)"), expected, 1e-3)
    with refused("Rounding"):
        psf.ate("dose ~ x", "y ~ dose + I(dose^2)", data.assign(dose=data["dose"] + 1e5), estimators="ipw")


def test_what_is_truly_redundant_far_from_zero_is_still_dropped(data):
    data = data.assign(year=2019 + data["event"], born=1950 + data["k"], whole=(data["x"] + 1) - data["x"])
    terms = "t ~ year + I(year^2) + born + I(year - born) + whole"
    assert "redundant: I(year^2), I(year - born), whole" in str(psf.ate(terms, "y ~ t", data, estimators="ipw"))


def test_columns_of_scores_go_to_their_levels(data):
    data["arm"] = data["arm"].map({"a": "usual", "b": "Drug", "c": "diet"})
    scores, options = psf.propensity("arm ~ x", data).scores, {"estimators": "ipw", "reference": "usual"}
    expected = fit(data, "arm ~ x", "y ~ arm", **options)[:, 0]
    shuffled, data = ["usual", "Drug", "diet"], data.join(scores).join(scores.add_prefix("p_"))
    for given in (
        shuffled,
        [f"p_{name}" for name in shuffled],
        scores[shuffled],
        pl.from_pandas(scores[shuffled]),
        {name: f"p_{name}" for name in shuffled},
        scores.to_numpy(),
        scores[sorted(shuffled)].to_numpy(),
    ):
        assert_same(fit(data, "arm ~ x", "y ~ arm", scores=given, **options)[:, 0], expected)
    with refused("another order"):
        psf.ate("arm ~ x", "y ~ arm", data, scores=scores[["diet", "usual", "Drug"]].to_numpy())


def test_a_reference_never_reinterprets_scores(data):
    data["e"] = psf.propensity("t ~ x", data).scores
    expected, coded = fit(data, "t ~ x", scores="e", estimators="ipw"), data.assign(t=data["t"].map({0: "B", 1: "A"}))
    for scores in ("e", 1 - data["e"].to_numpy(), {"B": 1 - data["e"]}, np.c_[data["e"], 1 - data["e"]]):
        design = psf.propensity("t ~ x", coded, scores=scores)
        for reference, sign in (("B", 1), ("A", -1)):
            assert_same(fit(coded, "t ~ x", scores=scores, reference=reference, estimators="ipw"), expected * [sign, 1])
            assert_same(fit(None, design, reference=reference, estimators="ipw"), expected * [sign, 1])
    assert "e as the probability of t = A" in " ".join(str(psf.ate("t ~ x", "y ~ t", coded, scores="e")).split())
    with refused("do not say which level.*scores=\\{"):
        psf.ate("t ~ 1", "y ~ t", coded, scores=0.501)


def test_a_new_reference_leaves_a_designs_score_as_it_was(data):
    design = psf.propensity("t ~ x", data.assign(t=data["t"].map({0: "B", 1: "A"})), link="cloglog", trim=(0.5, 0.9))
    first, second = (psf.ate(design, "y ~ t", reference=level, estimators="ipw") for level in "AB")
    assert_same(numbers(first) * [-1, 1], numbers(second))
    assert second.scores.equals(design.scores)
