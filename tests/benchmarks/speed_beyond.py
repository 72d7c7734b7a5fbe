"""Time the further kinds of outcome and design beside their peers, for docs/speed.md.

    python tests/benchmarks/speed_beyond.py [survival] ...

It needs Rscript on the PATH, with the packages that each part names.
"""

import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import designs
import numpy as np
import statsmodels.api as sm
import statspai
from numpy.testing import assert_allclose
from publish import publish, table
from speed import Problem, comparison, duration, peak, timed

import psformula as psf

HEADERS = ["work", "peer", "ours", "theirs", "faster by", "target", "met"]


def in_r(data, setup, work, runs=3):
    """The best time of `work`, on the frame d, and the number that it gives."""
    code = (
        f"suppressMessages({{{setup}}}); d <- read.csv(commandArgs(TRUE)[1]); times <- c(); "
        f'for (run in 1:{runs}) times[run] <- system.time(found <- {{{work}}})[["elapsed"]]; '
        'cat(min(times), sprintf("%.12f", found))'
    )
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(path := Path(folder) / "data.csv", index=False)
        printed = subprocess.run(["Rscript", "-e", code, path], stdout=subprocess.PIPE, text=True, check=True).stdout
    return map(float, printed.split()[-2:])


def followed(n, steps=None):
    """With `steps`, times are rounded up to so many over the horizon, as when they are counted in days."""
    problem = Problem(n, 12)
    data, rng = problem.data, np.random.default_rng(n)
    time, censored = rng.exponential(np.exp(-0.4 * data["x0"] + 0.3 * data["z"])), rng.exponential(2, n)
    if steps:
        time, censored = np.ceil(time * steps) / steps, np.ceil(censored * steps) / steps
    problem.data = data[[*problem.names, "z"]].assign(time=np.minimum(time, censored), status=1 * (time <= censored))
    return problem, partial(problem.tidy, y="Surv(time, status)")


def logit_and_cox(problem):
    data = problem.data
    score = sm.Logit(data["z"], sm.add_constant(data[problem.names])).fit(disp=False).predict()
    weighted = data.assign(w=np.where(data["z"], 1 / score, 1 / (1 - score)))
    return statspai.cox(data=weighted, duration="time", event="status", x=["z"], weights="w", robust="hc0")


def survival():
    """Needs survival and riskRegression."""
    for n, target in ((5000, 2), (100_000, 4)):
        problem, call = followed(n)
        ours, found = timed(partial(call, estimators="ipw"))
        cox = (
            f"e <- fitted(glm(z ~ {problem.terms}, binomial, d)); d$w <- ifelse(d$z == 1, 1 / e, 1 / (1 - e)); "
            "exp(coef(coxph(Surv(time, status) ~ z, d, weights = w, robust = TRUE)))"
        )
        theirs, answer = in_r(problem.data, "library(survival)", cox)
        assert_allclose(found["estimate"][0], answer, rtol=1e-5)
        yield comparison(f"IPW hazard ratio, {n:,} × 12", ours, "R's glm and coxph", theirs, target)
        theirs = timed(partial(logit_and_cox, problem), least=1)[0]
        yield comparison(f"IPW hazard ratio, {n:,} × 12", ours, "a logit and StatsPAI's cox", theirs, target)
    for n, name, theirs_name, target in ((100_000, "regression", "GFORMULA", 50), (5000, "aipw", "AIPTW", 10)):
        problem, call = followed(n, 100 if name == "regression" else None)
        formula = f"Surv(time, status) ~ z + {problem.terms}"
        work = partial(psf.ate, f"z ~ {problem.terms}", formula, problem.data, estimators=name, times=1)
        ours, found = timed(lambda work=work: work().tidy())
        others = (
            f", treatment = glm(z ~ {problem.terms}, binomial, d), "
            f"censor = coxph(Surv(time, status == 0) ~ z + {problem.terms}, d, x = TRUE)"
        )
        others = others if name == "aipw" else ', treatment = "z"'
        peer = (
            f"d$z <- factor(d$z); ate(coxph({formula}, d, x = TRUE){others}, data = d, times = 1, "
            f'estimator = "{theirs_name}", verbose = FALSE)$diffRisk$estimate'
        )
        theirs, answer = in_r(problem.data, "library(survival); library(riskRegression)", peer, runs=1)
        assert abs(found["estimate"][0] - answer) < 0.1 * found["std_error"][0]
        yield comparison(f"{name} risk, {n:,} × 12", ours, "riskRegression's ate", theirs, target)
    problem, call = followed(5000, 12)
    ours, found = timed(partial(call, estimators="ipw", censoring=f"~ z + {problem.terms}"))
    in_periods = (
        f"e <- fitted(glm(z ~ {problem.terms}, binomial, d)); d$w <- ifelse(d$z == 1, 1 / e, 1 / (1 - e)); "
        f"d$id <- seq(nrow(d)); lost <- coxph(Surv(time, 1 - status) ~ z + {problem.terms}, d); "
        'd$r <- predict(lost, type = "risk"); H <- with(basehaz(lost), stepfun(time, c(0, hazard))); '
        "s <- survSplit(Surv(time, status) ~ z + w + r + id, d, cut = unique(d$time)); "
        "exp(coef(coxph(Surv(tstart, time, status) ~ z, s, weights = w * exp((r - 1) * H(tstart)), cluster = id)))"
    )
    theirs, answer = in_r(problem.data, "library(survival)", in_periods)
    assert abs(np.log(found["estimate"][0] / answer)) < 0.5 * found["std_error"][0]
    yield comparison("hazard ratio with censoring weights, 5,000 × 12", ours, "R's survSplit and coxph", theirs, 2)
    problem, call = followed(100_000)
    problem.data["start"] = problem.data["time"] * np.random.default_rng(0).uniform(-1, 0.5, 100_000).clip(0)
    for name, work in {
        "ipw risk with censoring weights": partial(call, estimators="ipw", times=1, censoring="~ z"),
        "the table for delayed entry": partial(problem.tidy, y="Surv(start, time, status)", times=1),
        "aipw risk": partial(call, estimators="aipw", times=1),
        "aipw restricted mean": partial(call, estimators="aipw", times=1, measure="rmst"),
        "whole curves by ipw": partial(call, estimators="ipw", call=psf.apo),
    }.items():
        yield [f"{name}, 100,000 × 12", "", f"{duration(timed(work)[0])}, {peak(work) / 1e6:,.0f} MB", "", "", "", ""]


def imputation():
    """Needs mice. Its time is for imputing alone, with its 5 sweeps; ours has 10 sweeps, and the analyses."""
    problem = Problem(5000, 12)
    gaps = np.random.default_rng(0).random((5000, 12)) < 0.15
    problem.data = problem.data[problem.names].mask(gaps).join(problem.data[["z", "y"]])
    ours = timed(partial(problem.tidy, estimators="ipw", missing=psf.Impute(5)))[0]
    work = "d[c(2, 5, 8, 11)] <- lapply(d[c(2, 5, 8, 11)], factor); mice(d, m = 5, printFlag = FALSE)$m"
    yield comparison("5 imputations, 5,000 × 12", ours, "mice", next(in_r(problem.data, "library(mice)", work)), 10)


def matching():
    """Needs MatchIt and optmatch. A third of the rows are treated. Our time is with the estimate and its error."""

    def ours(problem, **options):
        return lambda: psf.ate(problem.design().match(**options), "y ~ z").tidy()

    problem = Problem(10_000, 12)
    peers = {
        "optimal": (10, partial(statspai.optimal_match, problem.data, "z", "y", problem.names, metric="propensity")),
        "full": (20, partial(statspai.full_match, problem.data, "y", "z", problem.names)),
    }
    for method, (target, peer) in peers.items():
        times = timed(ours(problem, method=method))[0], "StatsPAI", timed(peer, least=1)[0]
        yield comparison(f"{method} matching, 10,000 × 12", *times, target)
    problem = Problem(5000, 12)
    adjusted = f'm <- match.data(matchit(z ~ {problem.terms}, d)); coef(lm(y ~ z * qlogis(distance), m))[["z"]]'
    times = (
        timed(ours(problem, replace=False))[0],
        "MatchIt and lm",
        next(in_r(problem.data, "library(MatchIt)", adjusted)),
    )
    yield comparison("pairs, adjusted for the score, 5,000 × 12", *times, 2)
    full = f'mean(matchit(z ~ {problem.terms}, d, method = "full")$weights)'
    theirs = next(in_r(problem.data, "library(MatchIt); options(optmatch_max_problem_size = Inf)", full, runs=1))
    yield comparison("full matching, 5,000 × 12", timed(ours(problem, method="full"))[0], "MatchIt", theirs, 100)
    on_age = {"caliper": {"distance": 0.2, "x0": 0.5}}
    for n, name, options in (
        (1_000_000, "optimal matching", {"method": "optimal"}),
        (1_000_000, "full matching", {"method": "full"}),
        (1_000_000, "coarsened exact matching", {"neighbors": psf.Exact(bins="auto")}),
        (100_000, "a covariate's caliper", on_age),
        (100_000, "the same, without replacement", {"replace": False, **on_age}),
        (10_000, "the same, optimal", {"method": "optimal", **on_age}),
        (10_000, "optimal, Mahalanobis", {"method": "optimal", "distance": "mahalanobis"}),
        (10_000, "full, Mahalanobis", {"method": "full", "distance": "mahalanobis"}),
        (30_000, "Mahalanobis within a caliper", {"distance": "mahalanobis", "caliper": {"logit": 0.2}}),
    ):
        yield alone(f"{name}, {n:,} × 6", ours(Problem(n, 6), **options))


def alone(name, work):
    print(name, seconds := duration(timed(work, least=1)[0]), flush=True)
    return [name, "", seconds, "", "", "", ""]


def histories():
    """R's time is for the logits and the weighted fit alone, which WeightIt runs before it computes any error."""
    design = designs.Feedback(binary=True)
    data, outcome = design(100_000, np.random.default_rng(0)), "y ~ a1 * a2 * a3"
    ours, found = timed(lambda: psf.ate(design.scores, outcome, data, estimators="ipw").tidy())
    work = (
        "own <- function(f) { m <- glm(f, binomial, d); ifelse(m$y == 1, fitted(m), 1 - fitted(m)) }; "
        f"d$w <- Reduce(`*`, Map(function(f, g) own(g) / own(f), list({', '.join(design.scores)}), "
        f"list(a1 ~ 1, a2 ~ a1, a3 ~ a1 * a2))); b <- coef(glm({outcome}, quasibinomial, d, weights = w)); "
        "plogis(sum(b)) - plogis(b[[1]])"
    )
    theirs, answer = in_r(data, "", work)
    assert_allclose(found["estimate"][0], answer, rtol=1e-6)
    yield comparison("IPW at three times, 100,000 rows", ours, "R's glm, with no error", theirs, 6)
    for name, n, own, options in (
        ("the default table", 1000, design, {}),
        ("the default table", 100_000, design, {}),
        ("with dropout", 100_000, designs.Feedback(dropout=True), {"censoring": "~ a1"}),
        ("ten times", 100_000, designs.Feedback(times=10), {}),
        ("200 bootstrap draws", 5000, design, {"inference": "bootstrap", "draws": 200}),
    ):
        data, total = own(n, np.random.default_rng(0)), " + ".join(f"a{k + 1}" for k in range(own.times))
        yield alone(f"{name}, {n:,} rows", partial(psf.ate, own.scores, f"y ~ I({total})", data, **options))


def paper():
    for n in (1000, 100_000):
        problem = Problem(n, 20)
        result, subgroups = problem.result(), problem.result(by="event")
        yield alone(f"table1(), {n:,} × 20", lambda result=result: str(result.table1()))
        yield alone(f"compare(), {n:,} × 20", lambda both={"All": result, "By": subgroups}: str(psf.compare(both)))  # noqa: B006
        balanced = partial(psf.ate, f"dose ~ {problem.terms}", "y ~ dose", problem.data, estimators="entropy_balancing")
        yield alone(f"entropy balancing of a dose, {n:,} × 20", balanced)
        yield alone(f"missing outcomes, {n:,} × 20", partial(with_gaps, problem))


def with_gaps(problem):
    data = problem.data.assign(y=problem.data["y"].mask(problem.data["site"] < 20))
    return psf.ate(f"z ~ {problem.terms}", "y ~ z", data, censoring="~ z").tidy()


PARTS = {"paper": paper, "survival": survival, "imputation": imputation, "matching": matching, "histories": histories}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in sys.argv[1:] or PARTS:
        publish(f"speed-{part}", table(HEADERS, list(PARTS[part]()), left=2))
