"""An analysis uses the data that the user sees, and a finished one neither changes nor leaks."""

import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, cohort, fit, numbers, refused

import psformula as psf

limit = 2.0


def test_a_design_reads_the_outcome_as_it_is_now(data):
    design = psf.propensity("t ~ x", data)
    data.loc[:, "y"] /= 10
    data["later"] = data["y"]
    data["x"] = data["x"].astype("Float64")
    for outcome in ("y ~ t", "later ~ t"):
        assert_same(fit(None, design, outcome), fit(data, "t ~ x"))
    assert "later" in str(design.balance(extra="later")) and "later" in design.match().data


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda d: d.loc.__setitem__((d["x"] > 0, "x"), 0.0), "'x' have changed"),
        (lambda d: d.loc.__setitem__((3, "t"), 1 - d["t"][3]), "'t' have changed"),
        (lambda d: d.loc.__setitem__((3, "w"), 9), "'w' have changed"),
        (lambda d: d.pop("x"), "'x' have changed"),
        (lambda d: d.sort_values("y", inplace=True), "another order"),
        (lambda d: d.sort_values("y", inplace=True, ignore_index=True), "have changed"),
        (lambda d: d.drop(3, inplace=True), "500 rows.*499"),
    ],
)
def test_a_design_whose_own_data_changed_is_refused(data, edit, message):
    design = psf.propensity("t ~ x", data, weights="w")
    edit(data)
    for call in (lambda: psf.ate(design, "y ~ t"), lambda: psf.ate(design, "y ~ t", data), lambda: design.balance("v")):
        with refused(message):
            call()


def test_a_design_on_other_data_says_that_it_was_refitted(data):
    with pytest.warns(psf.PsformulaWarning, match="refitted on `data`.*'x'"):
        psf.ate(psf.propensity("t ~ x", data), "y ~ t", data.assign(x=data["v"]))


def test_a_design_keeps_what_it_took_from_the_script(data):
    scores, outside, knots = np.full(len(data), 0.4), data["v"].to_numpy().copy(), [-1, 1]
    design = psf.propensity("t ~ outside + ns(x, knots=knots)", data, scores=scores)
    expected = fit(None, design)
    scores[:], outside[:], knots[0] = 0.6, 0, 0
    assert_same(fit(None, design), expected)


def test_a_finished_result_never_changes(data):
    def everything():
        matched = result.matches(psf.Matching(exact="g"))
        return [result.tidy(), result.balance("v").tidy(), matched.data, matched.pairs, result.weights(), result.scores]

    result = psf.ate("t ~ x", "y ~ t", data)
    before = [table.copy() for table in everything()]
    data.loc[:, ["x", "v", "y"]], data.loc[:, "g"] = 0.0, "east"
    for table in everything():
        table.iloc[:] = table.iloc[::-1].to_numpy()
    assert all(now.equals(then) for now, then in zip(everything(), before, strict=True))


def test_what_comes_from_the_script_is_named(data):
    gain = data.pop("y").to_numpy()  # noqa: F841
    with pytest.warns(psf.PsformulaWarning, match="gain is not a column.*by position"):
        assert "limit is 2, from your script" in str(psf.ate("t ~ I(k > limit)", "gain ~ t", data))


def test_local_variables_are_seen_from_comprehensions_and_lambdas(data):
    limit, formulas, expected = 0.5, ("t ~ I(x > limit)", "y ~ t"), fit(data, "t ~ I(x > 0.5)")  # noqa: F841
    options = {"inference": "sandwich"}
    for result in (
        [[psf.ate(*formulas, data, **options) for _ in "a"] for _ in "a"][0][0],
        next(psf.ate(*formulas, data, **options) for _ in "a"),
        data.pipe(lambda d: psf.ate(*formulas, d, **options)),
    ):
        assert_same(numbers(result), expected)


@pytest.mark.parametrize("distance", ["score", "mahalanobis"])
@pytest.mark.parametrize("ascending", [True, False])
@pytest.mark.parametrize("treated_share", [0.25, 0.7])
def test_a_sorted_file_does_not_break_ties(distance, ascending, treated_share):
    data = cohort(4000).assign(t=lambda d: 1 * (d.index % 100 < 100 * treated_share), y=lambda d: 2 * d["t"] + d["v"])
    estimator = psf.Matching(replace=False, distance=distance)
    found = fit(data.sort_values("v", ascending=ascending), "t ~ event", estimand="ATT", estimators=estimator)
    assert abs(found[0, 0] - 2) < 3 * found[0, 1]


def test_pairs_identify_rows_whatever_the_index(data):
    expected = psf.propensity("t ~ x", data).match().pairs
    for index in ([7] * len(data), data.index[::-1], pd.MultiIndex.from_frame(data[["site", "x"]])):
        pairs = psf.propensity("t ~ x", frame := data.set_axis(index)).match().pairs
        assert pairs[["row_position", "match_position"]].equals(expected[["row_position", "match_position"]])
        rows = frame.loc if frame.index.is_unique else frame.iloc
        assert_same(rows[pairs["match"].tolist()]["y"], data["y"][expected["match"]])


def test_pickles_hold_only_the_columns_in_use(data):
    data = data[["t", "x", "y"]].assign(patient=[f"private-{k}" for k in data.index])
    design, result = psf.propensity("t ~ x", data), psf.ate("t ~ . - patient", "y ~ t", data)
    for kept in (design, design.match(), result, result.matches(), result.balance(), result.outcome_model):
        assert b"private-" not in pickle.dumps(kept)
    restored = pickle.loads(pickle.dumps(design))
    with refused("pass the data again"):
        psf.ate(restored, "y ~ t")
    assert_same(fit(data, restored), fit(data, design))


def test_a_markdown_report_overwrites_no_figure_but_its_own(data, tmp_path):
    result = psf.ate("t ~ x", "y ~ t", data, estimators="ipw")
    for _ in range(2):
        result.report(tmp_path / "notes.md")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["notes-figures", "notes.md"]
    (mine := tmp_path / "notes-figures" / "balance.png").write_text("mine")
    with refused("not a figure of an earlier report"):
        result.report(tmp_path / "notes.md")
    assert mine.read_text() == "mine"


@pytest.mark.parametrize("header", ["blood\npressure", "blood \r\n pressure", "\ufeffblood\xa0pressure"])
def test_a_header_with_a_line_break_can_be_named(data, header):
    for written in (header, "blood pressure"):
        assert_same(fit(data.rename(columns={"x": header}), f"t ~ `{written}`"), fit(data, "t ~ x"))


@pytest.mark.parametrize(
    "term",
    [
        "ifelse(k > 2, u, 0)",
        "np.where(k > 2, u, 0)",
        "u.fillna(0)",
        "u.where(k > 2, 0)",
        "ifelse(k > 2, np.exp(np.log(u)), 0)",
    ],
)
def test_a_gap_that_a_term_does_not_read_drops_no_row(data, term):
    data["u"] = data["cost"].where(data["k"] > 2)
    assert_same(fit(data, f"t ~ {term}"), fit(data.fillna(0), "t ~ u"))
    assert list(psf.propensity(f"t ~ {term}", data).balance().tidy()["variable"])[-1] == term


@pytest.mark.parametrize(
    "exposure", ["I(u > 2)", "is_high(u)", "np.where(u > 2, 1, 0)", "I(u > 2 | u > 3)", "!(u <= 2)"]
)
def test_an_unknown_exposure_is_never_a_control(data, exposure):
    def is_high(column):
        return column > 2

    data["u"] = data["k"].where(data.index > 49)
    assert psf.propensity(f"{exposure} ~ x", data).n == 450
    with pytest.warns(psf.PsformulaWarning, match="Kept 50 rows.*gap for FALSE"):
        psf.propensity("I(u %in% 3:5) ~ x", data)
