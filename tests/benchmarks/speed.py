"""Time psformula beside its peers, and write the tables and picture of docs/speed.md.

    pip install ".[benchmarks]"
    python tests/benchmarks/speed.py [peers] [features] [scaling]

`peers` needs Rscript, with MatchIt, on the PATH. Each time is the best of several runs of the public call,
with its formulas parsed afresh and `tidy()` included. Peers must first give the same answers.
"""

import io
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from publish import FIGURES, machine, publish, table
from scipy.special import expit

import psformula as psf
from psformula.estimators.catalogue import CATALOGUE
from psformula.formula import syntax
from psformula.study.exposure import Binary

SMOOTH = [
    name
    for name, e in CATALOGUE.items()
    if e.support.default and e.support.weighting != "like rows" and name != "hirano_imbens"
]
MATCHIT = """
library(MatchIt)
d <- read.csv(commandArgs(TRUE)[1])
for (replace in c(TRUE, FALSE)) {
  times <- c()
  for (run in 1:3) times[run] <- system.time(m <- matchit(z ~ . - y, d, replace = replace))[["elapsed"]]
  means <- sapply(0:1, function(z) weighted.mean(d$y[d$z == z], m$weights[d$z == z]))
  cat(min(times), sprintf("%.12f", diff(means)), as.character(packageVersion("MatchIt")), "\\n")
}
"""


class Problem:
    """Correlated covariates, a third of them binary and a third skewed, and three kinds of exposure."""

    def __init__(self, n, columns, levels=0):
        rng = np.random.default_rng([n, columns])
        x = rng.standard_normal((columns, n)) + 0.4 * rng.standard_normal(n)
        x[1::3], x[2::3] = x[1::3] > 0.3, np.exp(x[2::3] / 2)
        index, risk = (rng.standard_normal(columns) @ x for _ in range(2))
        index, risk = 0.7 * (index - index.mean()) / index.std(), risk / risk.std()
        self.names = [f"x{k}" for k in range(columns)]
        self.data = pd.DataFrame(dict(zip(self.names, x, strict=True)))
        self.data["z"] = rng.binomial(1, expit(index - 0.7))
        self.data["y"] = rng.normal(risk + index + self.data["z"])
        self.data["event"] = rng.binomial(1, expit(index))
        self.data["arm"] = (np.outer(index, [0, 0.6, -0.6]) + rng.gumbel(size=(n, 3))).argmax(axis=1)
        self.data["dose"] = rng.normal(0.4 * index)
        self.data["site"] = rng.integers(0, 200, n)
        if levels:
            self.data["region"] = pd.Series(rng.integers(0, levels, n)).map("region {}".format)
        self.terms = " + ".join(self.names + ["region"] * bool(levels))

    def result(self, z="z", y="y", call=psf.ate, **options):
        return call(f"{'factor(arm)' if z == 'arm' else z} ~ {self.terms}", f"{y} ~ {z}", self.data, **options)

    def tidy(self, **options):
        return self.result(**options).tidy()

    def design(self):
        return psf.propensity(f"z ~ {self.terms}", self.data, estimand="ATT")


def timed(work, budget=2.0, least=2):
    """The best time of as many runs as fit the budget, and the last answer."""
    times = []
    while len(times) < least or sum(times) < budget:
        syntax._expand.cache_clear()
        syntax.factor_codings.cache_clear()
        started = time.perf_counter()
        answer = work()
        times.append(time.perf_counter() - started)
    return min(times), answer


def in_turns(*works, rounds=4):
    """As `timed`, for each. Taking turns lets a busy spell of the machine fall on all alike."""
    found = [[timed(work, 0.5, 1) for work in works] for _ in range(rounds)]
    return [min(own, key=lambda run: run[0]) for own in zip(*found, strict=True)]


def peak(work):
    """In bytes."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def duration(seconds):
    return f"{seconds:.2f} s" if seconds >= 1 else f"{1000 * seconds:.{int(seconds < 0.1)}f} ms"


def comparison(work, ours, peer, theirs, target):
    ratio = theirs / ours
    print(work, peer, f"{ratio:.2f}", flush=True)
    return [
        work,
        peer,
        duration(ours),
        duration(theirs),
        f"{ratio:.2f}x",
        f"{target:g}x",
        "yes" if ratio >= target else "**no**",
    ]


def against_statspai(statspai):
    for n, columns, target in ((3000, 12, 2), (300_000, 18, 6)):
        problem, size, together = Problem(n, columns), f"{n:,} × {columns}", 0
        arguments = (problem.data, "y", "z", problem.names)
        peers = {
            "ipw": partial(statspai.ipw, *arguments, se_method="sandwich"),
            "aipw": partial(statspai.aipw, *arguments, cross_fit=False, se_method="sandwich", trim=0),
        }
        for name, peer in peers.items():
            (ours, found), (theirs, answer) = in_turns(partial(problem.tidy, estimators=name), peer)
            assert_allclose(
                found.loc[0, ["estimate", "std_error"]].astype(float), [answer.estimate, answer.se], rtol=1e-3
            )
            together += theirs
            yield comparison(f"{name.upper()}, {size}", ours, "StatsPAI", theirs, target)
        if n == 3000:
            ours, found = timed(partial(problem.tidy, estimators="matching", estimand="ATT"))
            theirs, answer = timed(partial(statspai.match, *arguments, distance="propensity", estimand="ATT"))
            assert_allclose(found["estimate"][0], answer.estimate, rtol=1e-6)
            yield comparison(f"matching, {size}", ours, "StatsPAI", theirs, 2)
    yield comparison(f"the default table, {size}", timed(problem.tidy)[0], "its IPW and AIPW", together, 1)


def lean_loop(problem, draws):
    """Bootstrap IPW by warm-started statsmodels fits on arrays."""
    from statsmodels.api import Logit, add_constant

    x, z, y = add_constant(problem.data[problem.names].to_numpy()), *problem.data[["z", "y"]].to_numpy().T
    start, rng, effects = Logit(z, x).fit(disp=False).params, np.random.default_rng(0), []
    for _ in range(draws):
        rows = rng.integers(len(z), size=len(z))
        treated, outcome = z[rows], y[rows]
        e = Logit(treated, x[rows], check_rank=False).fit(start, disp=False).predict()
        effects.append(np.average(outcome, weights=treated / e) - np.average(outcome, weights=(1 - treated) / (1 - e)))
    return np.std(effects)


def resampling(statspai):
    for n, share in ((1500, 1), (40_000, 5)):
        # On the large data the peers run a fifth of the replicates, and their time is multiplied by five.
        problem, draws = Problem(n, 9), 1000 // share
        peer = partial(statspai.ipw, problem.data, "y", "z", problem.names, n_bootstrap=draws, seed=1)
        (theirs, answer), (loop, error) = timed(peer, least=1), timed(partial(lean_loop, problem, draws))
        for kind in ("bootstrap", "bayesian_bootstrap"):
            ours, found = timed(partial(problem.tidy, estimators="ipw", inference=kind, draws=1000))
            assert_allclose([answer.se, error], found["std_error"][0], rtol=0.2)
            yield comparison(f"{kind} of IPW, {n:,} × 9", ours, "StatsPAI", theirs * share, 20)
            yield comparison(f"{kind} of IPW, {n:,} × 9", ours, "statsmodels loop", loop * share, 5)
        ours = timed(partial(problem.tidy, estimators=SMOOTH, inference="bootstrap", draws=1000))[0]
        yield comparison(
            f"bootstrap of all {len(SMOOTH)} smooth, {n:,} × 9", ours, "that loop, for IPW", loop * share, 1
        )


def against_matchit(problem):
    with tempfile.TemporaryDirectory() as folder:
        problem.data[["y", "z", *problem.names]].to_csv(Path(folder, "data.csv"), index=False)
        Path(folder, "match.R").write_text(MATCHIT)
        lines = subprocess.check_output(["Rscript", "match.R", "data.csv"], cwd=folder, text=True).splitlines()
    for line, replace, target in zip(lines, (True, False), (2, 10), strict=True):
        seconds, effect, release = line.split()
        ours = timed(lambda replace=replace: problem.design().match(replace=replace).weights)[0]
        found = problem.tidy(estimators=psf.Matching(replace=replace), estimand="ATT")
        assert_allclose(found["estimate"][0], float(effect), rtol=1e-3)
        work = f"matching {'with' if replace else 'without'} replacement, 300,000 × 18"
        yield comparison(work, ours, f"MatchIt {release}", float(seconds), target)


def against_itself(large):
    def cost(work, seconds, base, base_seconds, most):
        ratio = seconds / base_seconds
        return [
            work,
            base,
            duration(seconds),
            duration(base_seconds),
            f"{ratio:.2f}",
            f"{most}",
            "yes" if ratio <= most else "**no**",
        ]

    fit, design = timed(large.design)
    result = large.result()
    yield cost("balance of a design, 300,000 × 18", timed(lambda: design.balance().tidy())[0], "the fit", fit, 3)
    yield cost("balance of the default table", timed(lambda: result.balance().tidy())[0], "the fit", fit, 3)
    (fit, _), (matched, _), (with_error, _) = in_turns(
        large.design, lambda: large.design().match().weights, partial(large.tidy, estimators="matching", estimand="ATT")
    )
    yield cost("matching with its error", with_error, "matching alone, plus one fit", matched + fit, 1)
    problem = Problem(100_000, 10)
    binary = timed(problem.tidy)[0]
    yield cost("three levels, 100,000 × 10", timed(partial(problem.tidy, z="arm"))[0], "the binary table", binary, 5)
    yield cost(
        "20 doses, 100,000 × 10", timed(partial(problem.tidy, z="dose", call=psf.apo))[0], "the binary table", binary, 5
    )
    compiling = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    ours, theirs = (
        timed(partial(subprocess.run, [sys.executable, "-c", f"import {name}"], check=True, env=compiling), 6)[0]
        for name in ("psformula", "formulaic")
    )
    yield cost("`import psformula`", ours, "`import formulaic`", theirs, 1.3)


def peers():
    import statspai

    large = Problem(300_000, 18)
    rows = [*against_statspai(statspai), *against_matchit(large), *resampling(statspai)]
    packages = ", ".join(
        f"{name} {version(name)}" for name in ("numpy", "pandas", "formulaic", "statsmodels", "statspai")
    )
    publish(
        "speed-peers",
        f"Measured on {machine()}, with Python {sys.version.split()[0]}, {packages}.",
        table(["work", "peer", "ours", "theirs", "faster by", "target", "met"], rows, left=2),
        table(["work", "against", "time", "its time", "ratio", "at most", "met"], list(against_itself(large)), left=2),
    )


def drawn(plot):
    figure = Figure()
    plot(figure)
    figure.savefig(io.BytesIO())


def features():
    sizes = {
        "500 × 5": (500, 5),
        "30,000 × 20": (30_000, 20),
        "10,000 × 200": (10_000, 200),
        "30,000, 150 categories": (30_000, 5, 150),
        "300,000 × 20": (300_000, 20),
    }
    options = {
        name: {"estimators": name} for name, e in CATALOGUE.items() if Binary in e.support.exposures and name != "exact"
    }
    options |= {
        "matching without replacement": {"estimators": psf.Matching(replace=False), "estimand": "ATT"},
        "Mahalanobis matching": {"estimators": psf.Matching(distance="mahalanobis"), "estimand": "ATT"},
        "kernel matching, 200 draws": {"estimators": psf.Matching(kernel="epanechnikov"), "draws": 200},
        "the default table": {},
        "... for a binary outcome": {"y": "event"},
        "... with clusters": {"cluster": "site"},
        "... by two subgroups": {"by": "event"},
        "... for three levels": {"z": "arm"},
        "... for the slope of a dose": {"z": "dose"},
        "... for 20 doses": {"z": "dose", "call": psf.apo},
        "AIPW, jackknife": {"estimators": "aipw", "inference": "jackknife"},
        "AIPW, bootstrap, 200 draws": {"estimators": "aipw", "inference": "bootstrap", "draws": 200},
        "AIPW, Bayesian bootstrap, 200 draws": {"estimators": "aipw", "inference": "bayesian_bootstrap", "draws": 200},
    }
    slow = ("joint", "cut_feedback", "two_step", "Mahalanobis", "kernel", "AIPW,")
    columns = []
    for size in sizes.values():
        problem, calls = Problem(*size), {}
        for name, chosen in options.items():
            skipped = name.startswith(slow) and (
                size[0] > 30_000 or (size != (30_000, 20) and size[0] > 500 and name.startswith(slow[:3]))
            )
            calls[name] = None if skipped else partial(problem.tidy, **{"inference": "sandwich", **chosen})
        result, folder = problem.result(inference="sandwich"), tempfile.TemporaryDirectory()
        calls |= {
            "exact, on two covariates": lambda data=problem.data: psf.ate(
                "z ~ x1 + x4", "y ~ z", data, estimators="exact", inference="sandwich"
            ).tidy(),
            "balance()": lambda result=result: result.balance().tidy(),
            "overlap()": lambda result=result: result.overlap().tidy(),
            "plot(), saved": partial(drawn, result.plot),
            "report()": partial(result.report, Path(folder.name, "report.html")),
        }
        runs = 1 if columns else 2  # A first call also pays for imports.
        columns.append(["" if call is None else duration(timed(call, 0.3, runs)[0]) for call in calls.values()])
        print(size, dict(zip(calls, columns[-1], strict=True)), flush=True)
    study = partial(
        psf.simulate,
        psf.datasets.kang_schafer,
        ("z ~ u1 + u2 + u3 + u4", "y ~ z"),
        truth=10,
        n=1000,
        replicates=100,
        seed=1,
    )
    simulation = duration(timed(study)[0])
    publish(
        "speed-features",
        table(["call", *sizes], list(zip(calls, *columns, strict=True))),
        f"`simulate` takes {simulation} for the default table on 100 data sets of 1,000 rows, in one process.",
    )


def scaling():
    import statspai

    sizes, times = (500, 5000, 50_000, 500_000, 5_000_000), {"the default table": [], "IPW": [], "StatsPAI's IPW": []}
    for n in sizes:
        problem = Problem(n, 20)
        times["the default table"].append(timed(partial(problem.tidy, inference="sandwich"), 1)[0])
        times["IPW"].append(timed(partial(problem.tidy, estimators="ipw", inference="sandwich"), 1)[0])
        if n <= 500_000:
            times["StatsPAI's IPW"].append(
                timed(partial(statspai.ipw, problem.data, "y", "z", problem.names, se_method="sandwich"), 1)[0]
            )
    most, matrix = peak(problem.tidy), 8 * n * 21
    figure = Figure(figsize=(6.5, 3.8), layout="constrained")
    ax = figure.add_subplot(xlabel="Rows, with 20 covariates", ylabel="Seconds")
    for (label, seconds), line in zip(times.items(), ("o-", "s--", "^:"), strict=True):
        ax.loglog(sizes[: len(seconds)], seconds, line, color="black", fillstyle="none", label=label)
    ax.legend(frameon=False)
    figure.savefig(FIGURES / "speed.png", dpi=110, metadata={"Software": None})
    *_, before, last = times["the default table"]
    publish(
        "speed-scaling",
        f"The default table takes {duration(before)} for 500,000 × 20 and {duration(last)} for 5,000,000 × 20, "
        f"which is {last / before:.1f} times as long. It then allocates {most / 1e9:.1f} GB at its peak, "
        f"{most / matrix:.1f} times the design matrix.",
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = {"peers": peers, "features": features, "scaling": scaling}
    for part in sys.argv[1:] or parts:
        parts[part]()
