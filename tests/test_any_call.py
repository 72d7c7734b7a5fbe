"""Whatever is asked of whatever data: finite numbers, a row with a reason, or a PsformulaError."""

import os
import warnings

import numpy as np
from helpers import cohort, followed
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression, Ridge

import psformula as psf
from psformula.estimators.catalogue import CATALOGUE

pick = st.sampled_from
examples = settings(
    max_examples=int(os.environ.get("PSFORMULA_EXAMPLES", 100)),
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
TERMS = [
    "x",
    "v",
    "g",
    "k",
    "factor(k)",
    "x:g",
    "g*k",
    "I(x^2)",
    "bs(v, df=4)",
    "cut(x, 3)",
    "log(k)",
    "I(v > 0)",
    "ifelse(is.na(x), 0, x)",
]
ODD_TERMS = ["offset(v)", "1", "0"]
CHANGES = {
    "gaps": lambda c: c.where(c.index % 7 > 0),
    "constant": lambda c: c.iloc[[0] * len(c)].set_axis(c.index),
    "nearly constant": lambda c: c.where(c.index < 3, c.iloc[0]),
    "category": lambda c: c.astype("category"),
    "object": lambda c: c.astype(object),
    "text": lambda c: c.astype(str),
    "nullable": lambda c: c.convert_dtypes(),
    "huge": lambda c: c * 1e100 if c.dtype == float else c,
    "tiny": lambda c: c * 1e-100 if c.dtype == float else c,
    "outlier": lambda c: c.where(c.index != 1, 1e7) if c.dtype == float else c,
    "rounded": lambda c: c.round() if c.dtype == float else c,
}
CONFIGURED = [
    psf.Matching(3, caliper=0.3, exact="g"),
    psf.Matching(replace=False, distance="mahalanobis"),
    psf.Matching(distance="mahalanobis", exact="k"),
    psf.Matching(kernel="epanechnikov"),
    psf.Matching(kernel="gaussian", distance="logit"),
    psf.Stratification(5),
    psf.IPW(0.9),
    psf.PSRegression("ns(ps, 3) + cut(ps, 2)"),
    psf.PSRegression(score="density"),
    psf.BangRobins("contrast"),
]
SHARED = {
    "estimators": pick([*CATALOGUE, *CONFIGURED]),
    "inference": pick(["sandwich", "jackknife", "bootstrap", "bayesian_bootstrap", "naive"]),
}
RARER = st.lists(
    pick(
        [
            {"weights": "w"},
            {"cluster": "site"},
            {"by": "g"},
            {"family": "poisson"},
            {"family": "gamma"},
            {"scale": "ratio"},
        ]
    ),
    max_size=2,
)
BY_EXPOSURE = {
    "t": [
        {},
        {"estimand": "ATT"},
        {"estimand": "ATC", "link": "cloglog"},
        {"estimand": "ATO", "link": "probit"},
        {"trim": "crump"},
        {"scores": 0.5},
    ],
    "arm": [{}, {"estimand": "ATT", "focal": "b"}, {"estimand": "ATO"}, {"trim": (0.1, 0.9)}, {"reference": "c"}],
    "dose": [{}, {"at": [0, 1]}, {"at": [-50, 0, 0.5]}, {"scores": "v"}],
}


@st.composite
def calls(draw):
    data = cohort(draw(pick([*[150] * 6, 40, 15, 6])), draw(st.integers(0, 50)))
    for name, change in draw(st.lists(st.tuples(pick(list(data)), pick(list(CHANGES))), max_size=1)):
        data[name] = CHANGES[change](data[name])
    z, y = draw(pick(["t", *BY_EXPOSURE])), draw(pick(["y", "event", "count", "cost"]))
    terms = st.lists(pick(TERMS * 3 + ODD_TERMS), min_size=1, max_size=3).map(" + ".join)
    right = draw(pick(["{z}", "{z}", "{z} + {terms}", "{z} * ({terms})", "poly({z}, 2)", "{z}:x"])).format(
        z=z, terms=draw(terms)
    )
    options = draw(st.fixed_dictionaries({}, optional=SHARED)) | draw(pick(BY_EXPOSURE[z]))
    options |= {key: value for option in draw(RARER) for key, value in option.items()}
    call = psf.ate if {"scale", "reference"} & set(options) else draw(pick([psf.ate, psf.apo]))
    return call, f"{z} ~ {draw(terms)}", f"{y} ~ {right}", data, options


OUTCOMES = [
    ("y", {}),
    ("event", {"scale": "ratio"}),
    ("count", {"offset": " + offset(log(cost))"}),
    ("Surv(time, status)", {}),
    ("Surv(time, status)", {"times": [0.2, 1]}),
    ("Surv(time, status)", {"times": 1, "measure": "rmst"}),
    ("Surv(time, cause)", {"event": 1}),
    ("Surv(time, cause)", {"event": 2, "times": 1, "measure": "time_lost"}),
    ("Surv(start, time, status)", {}),
    ("Surv(start, time, status)", {"times": 1}),
]
#: Each is an option of a design, but for `censoring` and `inference`.
NEWER = [
    {"missing": psf.Impute(2), "seed": 1},
    {"missing": psf.Impute(2, ["cost"]), "seed": 1},
    {"missing": "indicator"},
    {"censoring": "~ {z}"},
    {"censoring": "~ {z} * x"},
    {"censoring": "I(k > 2) ~ v"},
    {"learners": psf.Learners(LogisticRegression(), Ridge(), folds=2), "seed": 1},
    {"weights": "w"},
    {"cluster": "site"},
    {"survey_strata": "k"},
    {"by": "I(v > 0)"},
    {"estimand": "ATT", "focal": "{focal}"},
    {"trim": (0.1, 0.9)},
    {"inference": "bootstrap"},
]
ROUTES = [None, None, "design", psf.Matching(), psf.Matching(replace=False, caliper=0.5), psf.Matching(method="full")]


@st.composite
def newer_calls(draw):
    """Times to event, missing values, learners, surveys, designs, matched samples and exposures at two times."""
    data = followed(draw(pick([*[200] * 5, 60, 20])), draw(st.integers(0, 50)), draw(pick([None, 4])))
    data["start"] = data["time"] * (data["k"] - 1) / 6
    for name in draw(st.lists(pick(["x", "v", "g", "k", "y", "event"]), max_size=2, unique=True)):
        data[name] = data[name].where(data["site"] % 7 != len(name))
    for name, change in draw(st.lists(st.tuples(pick(list(data)), pick(list(CHANGES))), max_size=1)):
        data[name] = CHANGES[change](data[name])
    z, (y, question), route = draw(pick(["t", "t", "t", "arm", "dose"])), draw(pick(OUTCOMES)), draw(pick(ROUTES))
    terms = st.lists(pick(TERMS), min_size=1, max_size=3).map(" + ".join)
    chosen = {key: value for option in draw(st.lists(pick(NEWER), max_size=3)) for key, value in option.items()}
    design = {
        key: value.format(z=z, focal={"t": 1}.get(z, "b")) if isinstance(value, str) else value
        for key, value in chosen.items()
    }
    question = question | {key: design.pop(key) for key in ("censoring", "inference") if key in design}
    outcome = f"{y} ~ {z}" + draw(pick(["", "", " + x"])) + question.pop("offset", "")
    score = f"{z} ~ {draw(terms)}"
    if y == "y" and z == "t" and draw(st.booleans()):
        score, outcome = [score, "event ~ t + v"], "y ~ t + event"

    def call(score, outcome, data, **options):
        if route is None:
            return psf.ate(score, outcome, data, **design | options)
        fitted = psf.propensity(score, data, **design)
        return psf.ate(fitted if route == "design" else fitted.match(route), outcome, **options)

    return call, score, outcome, data, question


def attempt(action):
    try:
        with warnings.catch_warnings(action="error"):
            warnings.simplefilter("ignore", psf.PsformulaWarning)
            return action()
    except psf.PsformulaError as error:
        assert len(error.args) == 3
        return None


def share_answered(strategy, check):
    """Run `check`, which says whether it got a result, on each example."""
    answered = []

    @examples
    @given(strategy)
    def run(example):
        answered.append(check(example))

    run()
    return np.mean(answered)


def check_call(arguments):
    call, propensity, outcome, data, options = arguments
    result = attempt(lambda: call(propensity, outcome, data, draws=12, seed=1, **options))
    if result is None:
        return False
    table = result.tidy()
    finite = np.isfinite(table[["estimate", "std_error", "conf_low", "conf_high"]]).all(axis=1)
    explained = table["note"].str.contains("No interval") | ((table["inference"] == "none") & (table["note"] != ""))
    assert (finite | explained).all()
    for member in ("scores", "draws", "propensity_model", "outcome_model"):
        attempt(lambda member=member: getattr(result, member))
    for method in ("__repr__", "balance", "overlap", "weights", "evalue", "strata", "methods", "table1"):
        attempt(lambda method=method: str(getattr(result, method)()))
    return finite.any()


def test_calls():
    assert share_answered(calls(), check_call) > 0.5


def test_newer_calls():
    assert share_answered(newer_calls(), check_call) > 0.35


def joined(parts, operators):
    return st.tuples(parts, pick(operators), parts).map(" ".join)


NUMBERS = st.recursive(
    pick(["x", "v", "k", "x", "v", "2", "0.5"]),
    lambda inner: (
        joined(inner, "+-*")
        | st.builds(str.format, pick(["({})", "abs({})", "-{}", "pmax({}, 0)", "exp(({}) / 9)", "({})^2"]), inner)
    ),
    max_leaves=3,
)
VARIABLES = pick(["x", "v", "g", "k", "factor(k)", "`x`"]) | st.builds(
    str.format, pick(["I(v + {})", "(x > {})", "ns(x + {}, 2)", "ifelse(k > 2, x, {})", "cut(v + {}, 2)"]), NUMBERS
)
FORMULAS = st.recursive(VARIABLES, lambda inner: joined(inner, "+++*:/") | inner.map("({})".format), max_leaves=4)
TYPOS = pick([*[""] * 40, *"x10.+-*:/^()|~`'\",$[]{}=<!&%#", "I(", "%in%"])


def check_formula(example):
    terms, typo, place = example
    text, data = terms[:place] + typo + terms[place:], cohort(300)[["t", "x", "v", "g", "k", "y"]]
    result = attempt(lambda: psf.ate(f"t ~ {text}", "y ~ t", data, estimators="ipw", inference="sandwich"))
    assert result is None or np.isfinite(result.tidy()["estimate"]).all()
    return result is not None


def test_formula_text():
    assert share_answered(st.tuples(FORMULAS, TYPOS, st.integers(0, 20)), check_formula) > 0.5
