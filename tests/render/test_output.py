"""Tables, plots, E-values, the report and simulation summaries."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from helpers import EXPOSURES, NHEFS_TERMS, assert_same, cohort, refused
from markdown_it import MarkdownIt
from matplotlib import pyplot

import psformula as psf

COLUMNS = [
    "estimator",
    "estimand",
    "contrast",
    "level",
    "reference",
    "estimate",
    "std_error",
    "conf_low",
    "conf_high",
    "p_value",
    "inference",
    "note",
]
COLUMNS += ["marked", "n", "apo_level", "apo_reference", "df"]
HOSTILE = r"<b>a|b</b> *c* _d_ $e$ [f](g) & 5% #h \i `j` ~k~"


def test_tidy_has_the_same_columns_whatever_is_asked(data):
    for z in EXPOSURES.values():
        table = psf.ate(f"{z} ~ x", f"y ~ {z}", data).tidy()
        assert list(table) == COLUMNS and list(table.select_dtypes(float))[-8:] == COLUMNS[5:10] + COLUMNS[-3:]
    assert table["level"].isna().all()
    table = psf.apo("dose ~ x", "y ~ dose", data, estimators="ipw").tidy()
    of_contrasts = ("contrast", "reference", "p_value", "apo_level", "apo_reference")
    assert list(table) == [c for c in COLUMNS if c not in of_contrasts] and len(table) == 20


def test_at_and_reference_choose_the_contrasts(data):
    def contrasts(z, **options):
        return psf.ate(f"{z} ~ x", f"y ~ {z}", data, estimators="ipw", **options).tidy()["contrast"].tolist()

    assert contrasts("arm", reference="b") == ["a vs b", "c vs b"]
    assert contrasts("arm", at=["c", "b"]) == ["b vs c"]
    assert contrasts("dose", at=[0, 1, 1.5]) == ["1 vs 0", "1.5 vs 0"]
    assert contrasts("dose", at=1, reference=-1) == ["1 vs -1"]


def test_tables_fit_in_100_columns():
    nhefs = psf.datasets.nhefs()
    results = [
        psf.ate(f"qsmk ~ {NHEFS_TERMS}", "wt82_71 ~ qsmk", nhefs),
        psf.ate(
            "qsmk ~ age", "death ~ qsmk", nhefs, scale="ratio", trim=(0.2, 0.4), inference="bayesian_bootstrap", draws=9
        ),
        psf.ate("qsmk ~ age", "I(wt71 * 1e4) ~ qsmk", nhefs, trim=(0.2, 0.4)),
        psf.ate("smkintensity82_71 ~ age", "wt82_71 ~ smkintensity82_71", nhefs, estimators="all", draws=99),
        psf.apo("smkintensity82_71 ~ age", "wt82_71 ~ smkintensity82_71", nhefs),
    ]
    for printable in (p for result in results for p in (result, result.balance(), result.overlap())):
        assert max(map(len, str(printable).splitlines())) <= 100, printable
    assert re.search(r"\nipw +ATE +3\.441 +0\.487 +2\.486 to 4\.395 +<0\.001 +sandwich", str(results[0]))


@pytest.fixture
def hostile(data):
    data = data.assign(t=data["t"].map({0: "no", 1: HOSTILE}), g=data["g"] + HOSTILE).rename(columns={"x": "<i>$x^$"})
    return psf.ate("t ~ `<i>$x^$` + g", "y ~ t", data, estimators={HOSTILE: "ipw", "[1]\n1e3": "aipw"})


def test_users_text_stays_text(hostile):
    escaped = HOSTILE.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    for printable in (hostile, hostile.balance(), hostile.overlap()):
        rendered = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(printable.to_markdown())
        for page in (printable.to_html(), rendered):
            assert escaped in page and not re.search("<(b|i|em|a|code|s)[ >]", page)
        latex = printable.to_latex()
        assert r"\$e\$ {[}f{]}(g) \& 5\% \#h \textbackslash{}i" in latex and "<" not in latex
    assert "{[}1{]} 1e3" in hostile.to_latex() and hostile._repr_html_() == hostile.to_html()


@pytest.mark.parametrize("z", EXPOSURES.values())
def test_plots_take_and_return_axes(data, z):
    result = psf.apo(f"{z} ~ x + g", f"y ~ {z}", data, inference="bootstrap", draws=10, estimators=["naive", "ipw"])
    overlap = result.overlap()
    for plot in (
        result.plot,
        result.plot_draws,
        result.balance().plot,
        overlap.plot,
        lambda ax: overlap.plot(ax, kind="weights"),
    ):
        ax = pyplot.subplots()[1]
        assert plot(ax) is ax and ax.has_data() and ax.get_xlabel()
    drawn = np.concatenate([line.get_ydata() if z == "dose" else line.get_xdata() for line in result.plot().lines])
    assert_same(np.sort(drawn), np.sort(result.tidy()["estimate"]))


@pytest.mark.parametrize("z", EXPOSURES.values())
def test_the_report_is_self_contained_and_holds_the_results_numbers(data, z, tmp_path):
    data.loc[:6, "x"] = np.nan
    result = psf.ate(f"{z} ~ x + g", f"y ~ {z}", data, seed=77)
    page = result.report(tmp_path / "report.html").read_text(encoding="utf-8")
    assert re.findall('(?:src|href)="(.{15})', page) == ["data:image/png;"] * 3
    assert all(f"{value:.2f}" in page for value in result.evalue()["evalue"])
    assert all(f"{value:.3f}" in page for value in result.tidy()["conf_low"].dropna())
    for words in ("x: 7", "493", "No interference", "Seed 77", "Rosenbaum and Rubin (1983)", f"{z} ~ x + g"):
        assert words in page


def test_the_markdown_report_has_its_figures_and_both_escape(hostile, tmp_path):
    text = hostile.report(str(tmp_path / "my report.md")).read_text(encoding="utf-8")
    figures = re.findall(r"!\[.*\]\((.*)\)", text)
    assert len(figures) == 3 and all((tmp_path / name.replace("%20", " ")).exists() for name in figures)
    assert not re.search("<[bi]>", text + hostile.report(tmp_path / "r.html").read_text(encoding="utf-8"))
    for path in ("report.pdf", tmp_path / "absent" / "r.html"):
        with refused("html|cannot be written"):
            hostile.report(path)


def test_every_citation_has_a_reference():
    from psformula.estimators.catalogue import CATALOGUE, VERSIONS
    from psformula.render.references import REFERENCES

    versions = [*CATALOGUE.values(), *(version for versions in VERSIONS.values() for version in versions)]
    assert {estimator.citation for estimator in versions} - set(REFERENCES) == {""}


@pytest.mark.parametrize(
    ("arguments", "options", "expected"),
    [
        # VanderWeele and Ding (2017): breastfeeding and respiratory death; and childhood leukaemia.
        ((3.9, 1.8, 8.7), {}, (7.26, 3.0)),
        ((0.80, 0.71, 0.91), {}, (1.81, 1.43)),
        # Their table's formulas: a common outcome's odds ratio counts as its root, and d as exp(0.91 d).
        ((3.9**2, 1.8**2), {"scale": "odds_ratio"}, (7.26, 3.0)),
        ((3.9, 1.8), {"scale": "odds_ratio", "rare": True}, (7.26, 3.0)),
        ((2 * np.log(3.9) / 0.91, -1), {"scale": "difference", "sd": 2}, (7.26, 1.0)),
    ],
)
def test_published_evalues(arguments, options, expected):
    np.testing.assert_allclose(psf.evalue(*arguments, **options), expected, atol=0.005)


def test_a_results_evalues_on_each_scale(data):
    def row(y, scale):
        return psf.ate("t ~ x", f"{y} ~ t", data, scale=scale, estimators="ipw").evalue().iloc[0]

    for y, scale, options in (
        ("event", "ratio", {}),
        ("event", "odds_ratio", {}),
        ("y", "difference", {"sd": data["y"].std()}),
    ):
        found = row(y, scale)
        expected = psf.evalue(found["estimate"], found["conf_low"], found["conf_high"], scale=scale, **options)
        assert_same([found["evalue"], found["evalue_limit"]], expected)
    assert_same(row("event", "difference")["evalue"], row("event", "ratio")["evalue"])


def test_a_risk_differences_evalue():
    """Hammond and Horn's smokers, for whom VanderWeele and Ding give 20.9."""
    data = pd.DataFrame({"t": [1, 1, 0, 0], "y": [1, 0, 1, 0]}).loc[np.repeat(range(4), [397, 78557, 51, 108778])]
    assert psf.ate("t ~ 1", "y ~ t", data, estimators="naive").evalue()["evalue"][0] == pytest.approx(20.95, abs=0.01)


def test_a_result_can_be_pickled(data):
    result = psf.ate("t ~ ns(x, 2) + np.sin(v) + C(g)", "y ~ t", data.head(200))
    restored = pickle.loads(pickle.dumps(result))
    assert str(restored) == str(result) and str(restored.balance()) == str(result.balance())


def test_simulate_summarises_its_replicates():
    def analysis(data):
        return psf.ate(
            "t ~ x + v + g", "I(y - dose) ~ t + arm", data, estimators=["regression", "ipw"], inference="sandwich"
        )

    study = psf.simulate(cohort, {"mine": analysis}, truth={"ATE": 1}, n=[150, 300], replicates=15, seed=1)
    assert study[["n", "estimator"]].to_numpy().tolist() == [[n, e] for n in (150, 300) for e in ("regression", "ipw")]
    rows, summary = study.replicates_table.query("n == 300 and estimator == 'ipw'"), study.iloc[-1]
    error, covered = rows["estimate"] - 1, ((rows["conf_low"] < 1) & (rows["conf_high"] > 1)).mean()
    expected = [error.mean(), error.sem(), error.std(), np.sqrt((error**2).mean()), covered]
    assert_same(summary[["bias", "bias_mcse", "sd", "rmse", "coverage"]].astype(float), expected)
    assert rows["estimate"].is_unique and study.plot("coverage").has_data()


def test_simulate_counts_failures():
    def generate(n, rng):
        return cohort(n, rng).assign(**{"t": 1} if rng.random() < 0.4 else {})

    with pytest.warns(psf.PsformulaWarning, match="gave no estimate.*one level"):
        study = psf.simulate(generate, ("t ~ x", "y ~ t"), truth=1, n=100, replicates=10, seed=1)
    assert 0 < study["failed"][0] == 10 - study["replicates"][0] < 10
    with refused("failed on every data set.*no column"):
        psf.simulate(cohort, ("t ~ typo", "y ~ t"), truth=1, replicates=2)


def test_simulated_formulas_see_the_callers_variables():
    seed = 0.5  # noqa: F841
    analysis = {"propensity": "t ~ I(x > seed)", "outcome": "y ~ t", "estimators": "ipw"}
    found = psf.simulate(cohort, analysis, truth=1, replicates=2, seed=9)
    expected = psf.simulate(cohort, analysis | {"propensity": "t ~ I(x > 0.5)"}, truth=1, replicates=2, seed=9)
    assert_same(found["bias"], expected["bias"])


def test_every_warning_stands_in_the_printed_table():
    data = psf.datasets.binary_design(300, 1).assign(y=lambda d: d["y"].where(d.index > 2))
    with pytest.warns(psf.PsformulaWarning) as caught:
        result = psf.ate("z ~ x1^2 + x2 + x3", "y ~ z", data, estimators=["ipw", psf.Matching(caliper=0.01)])
    assert len(caught) >= 4 and all(str(warning.message) in " ".join(str(result).split()) for warning in caught)


def test_latex_spells_out_the_signs_that_pdflatex_lacks(data):
    latex = psf.ate("t ~ x", "y ~ t", data.assign(t=np.where(data["t"], "≥5 μg", "none")), estimators="ipw").to_latex()
    assert r"$\geq$5 $\mu$g" in latex and latex.isascii()
