"""Data as it arrives: the same result as clean data, or a message that names the cause."""

import io
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import assert_same, fit, refused

import psformula as psf

TERMS = "t ~ x + I(k^2) + k:site + g"


def through(write, read):
    def convert(data):
        stream = io.BytesIO()
        write(data, stream)
        stream.seek(0)
        return read(stream)

    return convert


SOURCES = {
    "csv": through(lambda d, f: d.to_csv(f, index=False), pd.read_csv),
    "arrow-backed csv": through(
        lambda d, f: d.to_csv(f, index=False), lambda f: pd.read_csv(f, dtype_backend="pyarrow")
    ),
    "stata": through(lambda d, f: d.astype({"g": "category"}).to_stata(f), pd.read_stata),
    "excel": through(lambda d, f: d.to_excel(f), pd.read_excel),
    "nullable": lambda d: d.convert_dtypes(),
    "object": lambda d: d.astype(object),
    "decimal": lambda d: d.assign(k=d["k"].map(Decimal)),
    "narrow": lambda d: d.astype({"k": "int8", "site": "int8", "t": "uint8"}),
    "dictionary": lambda d: d.astype({"g": pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string()))}),
    "polars": pl.from_pandas,
    "lazy polars": lambda d: pl.from_pandas(d).with_columns(pl.col("g").cast(pl.Categorical)).lazy(),
    "arrow": pa.Table.from_pandas,
    "spaced headers": lambda d: d.rename(columns=lambda name: f" {name} "),
    "spaced labels": lambda d: d.assign(g=d["g"].where(d.index % 2 == 0, " " + d["g"] + "\xa0").fillna("  ")),
    "unused categories": lambda d: d.assign(g=pd.Categorical(d["g"], ["absent", "west", "north", "east"])),
}


@pytest.mark.parametrize("source", SOURCES)
def test_every_source_gives_one_result(data, source):
    data = data.assign(k=data["k"] * 20, x=data["x"].where(data.index != 4), g=data["g"].where(data.index != 9))
    assert_same(fit(SOURCES[source](data), TERMS), fit(data.drop([4, 9]), TERMS))


@pytest.mark.parametrize(
    "labels",
    [
        (False, True),
        ("not t", "t"),
        ("no", "yes"),
        ("control", "active"),
        ("Placebo", "Drug"),
        ("non-smoker", "Cigar"),
        ("0", "1"),
    ],
)
@pytest.mark.parametrize("dtype", [object, "category", None])
def test_every_coding_of_exposure_and_outcome_keeps_the_sign(data, labels, dtype):
    coded = data.assign(**{name: data[name].map(dict(enumerate(labels))) for name in ("t", "event")})
    coded = coded.convert_dtypes() if dtype is None else coded.astype({"t": dtype, "event": dtype})
    assert_same(fit(coded, outcome="event ~ t", estimand="ATT"), fit(data, outcome="event ~ t", estimand="ATT"))
    result = psf.ate("t ~ x", "event ~ t", coded, estimators="naive")
    assert result.tidy().loc[0, ["reference", "level"]].tolist() == list(labels)
    assert f"event = {labels[1]}" in str(result)


def test_an_att_asks_who_is_treated_where_only_sorting_would_say(data):
    coded = data.assign(t=data["t"].map({0: "surgery", 1: "Drug"}))
    with refused("reference=.*focal="):
        psf.ate("t ~ x", "y ~ t", coded, estimand="ATT")
    expected = fit(data, estimand="ATT")
    assert_same(fit(coded, estimand="att", focal="Drug"), expected)
    assert_same(fit(coded, estimand="ATT", reference="surgery"), expected)
    assert_same(fit(coded.astype({"t": pd.CategoricalDtype(["surgery", "Drug"])}), estimand="ATT"), expected)
    assert_same(fit(data, estimand="ATT", focal=0), fit(data, estimand="ATC"))


def test_codes_as_text_are_categories_in_every_string_dtype(data):
    for dtype in (object, "string", "string[pyarrow]", pd.ArrowDtype(pa.string())):
        with pytest.warns(psf.PsformulaWarning, match="'k' holds whole numbers as text"):
            found = fit(data.assign(k=data["k"].astype(str).astype(dtype)), "t ~ k")
        assert_same(found, fit(data, "t ~ factor(k)"))


def test_gaps_are_counted_by_column_and_dropped_from_both_formulas(data):
    gapped = data.set_axis([0] * len(data)).assign(event=data["event"].astype("boolean").array)
    for name, rows in {"x": [1, 2], "y": [2, 3, 4], "event": [7]}.items():
        gapped.iloc[rows, gapped.columns.get_loc(name)] = None
    terms = "t ~ scale(x) + I(x > 0) + event + ns(v, 3)"
    with pytest.warns(psf.PsformulaWarning, match=r"Dropped 5 of 500 rows.*y: 3, x: 2, event: 1") as caught:
        result = psf.ate(terms, "y ~ t", gapped)
    assert caught[0].filename == __file__
    assert result.n == len(result.scores) == 495 and "495 used, 5 dropped" in str(result)
    assert_same(fit(gapped, terms), fit(data.drop([1, 2, 3, 4, 7]), terms))


def test_scores_and_weights_are_on_the_datas_index(data):
    data = data.set_axis([f"p{k}" for k in data.index[::-1]]).assign(x=lambda d: d["x"].where(d.index != "p7"))
    result = psf.ate("t ~ x", "y ~ t", data, by="g")
    assert result.scores.index.equals(data.dropna().index) and result.weights("matching").index.equals(
        data.dropna().index
    )
    assert_same(result.scores[data.dropna()["g"] == "east"], psf.propensity("t ~ x", data[data["g"] == "east"]).scores)


def with_stray(column, value):
    return column.astype(str).where(column.index != 3, value)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (lambda d: d["x"].round(1).astype(str).str.replace(".", ","), r"numbers as text.*\d,\d.*decimal="),
        (lambda d: (d["cost"] * 1000).map("${:,.0f}".format), r"numbers as text.*'\$"),
        (lambda d: d["site"].map("{}%".format), "numbers as text.*%"),
        (lambda d: d["site"].map("{} kg".format), "numbers as text.*kg"),
        (lambda d: d["site"].astype(str), "numbers as text"),
        (lambda d: with_stray(d["x"], "."), r"numbers as text.*'\.'"),
        (lambda d: with_stray(d["k"], "n/a"), "numbers as text.*'n/a'"),
        (lambda d: with_stray(d["event"], "O"), "numbers as text.*'O'"),
        (lambda d: d["x"].astype(object).where(d.index != 3, "<0.1"), "numbers as text.*<0.1"),
        (lambda d: with_stray(d["g"], "."), r"missing values with text.*na_values=\['\.'\]"),
        (lambda d: with_stray(d["g"], "East"), "letter case.*'East', 'east'"),
        (lambda d: with_stray(d["x"], "u"), "header seems to be repeated"),
        (lambda d: d["site"].map(lambda k: f"{k % 28 + 1}/02/2024"), "dates as text"),
        (lambda d: d.index.map("P{:04}".format), "identifier"),
        (lambda d: d.index + 1000, "identifier"),
        (lambda d: d["x"].where(d.index != 3, np.inf), "infinite.*inf in 1 row"),
        (lambda d: d["x"] * 1e200, "too large"),
        (lambda d: d["x"] * 1j, "neither real numbers nor labels"),
        (lambda d: [[1]] * len(d), "neither real numbers nor labels"),
    ],
)
def test_ambiguous_columns_are_refused_by_name(data, column, message):
    with refused(message) as error:
        psf.ate("t ~ u", "y ~ t", data.assign(u=column(data)))
    assert "'u'" in str(error.value) or " u " in str(error.value)


def test_a_factor_or_categorical_says_that_the_labels_are_meant(data):
    data = data.assign(
        u=data["g"].map({"east": "1,5", "north": "a", "west": "A"}),
        top=data["k"].map(lambda k: "4+" if k > 3 else str(k)),
    )
    expected = fit(data, "t ~ g")
    assert_same(fit(data, "t ~ factor(u)"), expected)
    assert_same(fit(data.astype({"u": "category"}), "t ~ u"), expected)
    assert_same(fit(data, "t ~ top"), fit(data, "t ~ factor(pmin(k, 4))"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (lambda d: d.to_csv(sep=";", index=False), "sep=';'"),
        (lambda d: d.to_csv(sep="\t", index=False), r"sep='\\t'"),
        (lambda d: "Study export,,,\n" + d.to_csv(index=False), "skiprows"),
        (lambda d: d.to_csv(index=False, header=False), "no header"),
        (lambda d: d.rename(columns=str.upper).to_csv(index=False), "Did you mean 'T'"),
        (lambda d: d.to_csv(index=False) + f"{d['t'].sum()},0,0,0\n", "stray values"),
    ],
)
def test_files_that_pandas_misreads(data, text, message):
    with refused(message):
        psf.ate("t ~ x + v", "y ~ t", pd.read_csv(io.StringIO(text(data[["t", "x", "v", "y"]]))))


def test_duplicate_names_matter_only_if_used(data):
    doubled = pd.concat([data, data[["k"]]], axis=1)
    assert_same(fit(doubled), fit(data))
    with refused("2 columns of that name"):
        psf.ate("t ~ k", "y ~ t", doubled)


@pytest.mark.parametrize("name", ["ps", "weights", "level", "estimate", "n"])
def test_column_names_never_collide_with_the_packages(data, name):
    renamed = data.rename(columns={"g": name})
    result = psf.ate("t ~ x", "y ~ t", renamed, by=name, inference="sandwich")
    assert_same(result.tidy()[["estimate", "std_error"]], fit(data, "t ~ x", by="g"))
    for table in (result.tidy(), result.balance().tidy(), result.overlap().tidy()):
        assert set(table.iloc[:, 0]) == {"east", "north", "west"}
    assert_same(fit(renamed, f"t ~ x + {name}", f"y ~ t + {name}"), fit(data, "t ~ x + g", "y ~ t + g"))
