"""Rerun Tables 1 to 6 of Nobre, Stephens, Moodie and Schmidt's lecture, and set them beside the printed ones.

    python tests/benchmarks/lecture.py          # Tables 3 to 6
    python tests/benchmarks/lecture.py --binary # Tables 1 and 2

It writes the tables of docs/lecture.md, and fails if a value of Tables 3 to 6 is more than 3.5 combined
Monte Carlo errors from the printed one.
"""

import argparse
import sys
import time
from functools import partial

import numpy as np
import pandas as pd
import statsmodels.api as sm
from publish import machine, publish, table

import psformula as psf

SIZES = (200, 500, 1000, 2000)
ALLOWED_ERRORS = 3.5
PROPENSITY, BARE, EXTENDED = "z ~ x1*x2*x3", "y ~ z", "y ~ z + x1 + x2 + x3"
ALWAYS = (100.0,) * 4
# As printed. Table 4 has 0.093 for UN at n = 500, a misprint of 2.093.
PRINTED = {
    "Table 3: bias": {
        "UN": (2.084, 2.092, 2.093, 2.089), "UN-ext": (2.401, 2.448, 2.444, 2.444),
        "JT": (-0.355, -0.345, -0.344, -0.345), "JT-ext": (-0.092, -0.088, -0.089, -0.090),
        "CF": (0.059, 0.027, 0.013, 0.006), "CF-ext": (0.045, 0.021, 0.011, 0.005),
        "2S": (-0.002, 0.001, 0.001, 0.000), "2S-ext": (-0.002, 0.001, 0.001, 0.000),
        "Correct": (-0.002, 0.001, -0.001, 0.000),
    },
    "Table 4: RMSE": {
        "UN": (2.086, 2.093, 2.093, 2.089), "UN-ext": (2.416, 2.454, 2.447, 2.445),
        "JT": (0.365, 0.349, 0.346, 0.346), "JT-ext": (0.117, 0.100, 0.095, 0.093),
        "CF": (0.092, 0.054, 0.035, 0.024), "CF-ext": (0.084, 0.051, 0.034, 0.023),
        "2S": (0.071, 0.047, 0.033, 0.023), "2S-ext": (0.071, 0.047, 0.033, 0.023),
        "Correct": (0.056, 0.036, 0.025, 0.018),
    },
    "Table 5: coverage (%)": {
        "UN": (0.0,) * 4, "UN-ext": (0.0,) * 4, "JT": (0.1, 0.0, 0.0, 0.0), "JT-ext": (75.0, 49.7, 19.8, 2.1),
        "CF": ALWAYS, "CF-ext": ALWAYS, "2S": ALWAYS, "2S-ext": ALWAYS, "Correct": (94.1, 94.5, 94.1, 94.0),
    },
    "Table 6: coverage (%) with the Bayesian bootstrap": {
        "PS, true": (94.2, 94.0, 95.0, 96.0), "PS-ext, true": (93.1, 92.8, 94.1, 94.8),
        "CF, parametric": ALWAYS, "CF-ext, parametric": ALWAYS,
        "2S, parametric": ALWAYS, "2S-ext, parametric": ALWAYS,
        "2S, linked": (94.2, 92.8, 94.7, 94.1), "2S-ext, linked": (94.2, 92.8, 94.7, 94.1),
    },
}  # fmt: skip
# The root of n times the SD, and the coverage.
PRINTED_BINARY = {
    "Exact": ((2.623, 95.12), (2.589, 94.92), (2.569, 95.38), (2.589, 95.35)),
    "PSR, SD fixed at 1": ((4.075, 81.64), (4.032, 81.27), (3.985, 81.34), (3.981, 81.27)),
    "Boot PSR": ((3.924, 95.60), (3.955, 94.60), (3.974, 94.60), (3.929, 94.65)),
    "Bayesian Boot.": ((3.958, 94.30), (3.913, 94.10), (3.890, 94.75), (3.925, 94.65)),
}


def continuous_analyses(draws):
    def call(outcome, estimators, inference, **options):
        return partial(psf.ate, PROPENSITY, outcome, estimators=estimators, inference=inference, draws=draws, **options)

    analyses = {"Correct": call(EXTENDED + " + x2:x3", {"Correct": "regression"}, "naive")}
    for suffix, outcome, unadjusted in (("", BARE, "naive"), ("-ext", EXTENDED, "regression")):
        conventional = {"UN": unadjusted, "JT": "joint", "CF": "cut_feedback", "2S": "two_step"}
        bootstrapped = {
            f"CF{suffix}, parametric": "cut_feedback",
            f"2S{suffix}, parametric": "two_step",
            f"2S{suffix}, linked": "ps_regression",
        }
        analyses |= {
            f"conventional{suffix}": call(outcome, {k + suffix: e for k, e in conventional.items()}, "naive"),
            f"bootstrap{suffix}": call(outcome, bootstrapped, "bayesian_bootstrap"),
            f"true{suffix}": call(
                outcome, {f"PS{suffix}, true": "ps_regression"}, "bayesian_bootstrap", scores="score"
            ),
        }
    return analyses


def distance(measure, row, printed):
    """Ours, and its distance from the printed value, less rounding, in combined Monte Carlo errors."""
    if measure != "coverage":
        ours, rounding, error = row[measure], 0.0005, row[f"{measure}_mcse"]
        combined = error * np.sqrt(1 + row["replicates"] / 1000)
    else:
        ours, rounding = 100 * row["coverage"], 0.05
        combined = np.sqrt(ours * (100 - ours) / row["replicates"] + printed * (100 - printed) / 1000)
    gap = max(abs(ours - printed) - rounding, 0)
    return ours, gap and gap / combined


def continuous(replicates, draws):
    started = time.perf_counter()
    study = psf.simulate(
        psf.datasets.continuous_design,
        continuous_analyses(draws),
        truth=5,
        n=SIZES,
        replicates=replicates,
        seed=1,
        n_jobs=-1,
    ).set_index(["estimator", "n"])
    blocks, distances = [], {}
    for (title, rows), measure in zip(PRINTED.items(), ("bias", "rmse", "coverage", "coverage"), strict=True):
        lines, decimals = [], 1 if measure == "coverage" else 3
        for label, values in rows.items():
            lines.append([label])
            for n, printed in zip(SIZES, values, strict=True):
                ours, distances[title, label, n] = distance(measure, study.loc[label, n], printed)
                lines[-1].append(f"{ours:z.{decimals}f} ({printed:.{decimals}f})")
        blocks += [f"### {title}", table(["ours (printed)", *(f"n = {n:,}" for n in SIZES)], lines)]
    worst = max(distances, key=distances.get)
    within = sum(found <= ALLOWED_ERRORS for found in distances.values())
    summary = (
        f"Of {len(distances)} values, {within} lie within {ALLOWED_ERRORS} "
        f"combined Monte Carlo errors of the printed ones. The furthest is {distances[worst]:.1f} errors away "
        f"({worst[0]}; {worst[1]}; n = {worst[2]:,}). The run, with {replicates:,} data sets for each size and "
        f"{draws:,} draws, took {(time.perf_counter() - started) / 60:.1f} minutes on {machine()}."
    )
    publish("lecture-continuous", summary, *blocks)
    return distances[worst] <= ALLOWED_ERRORS


def with_unit_noise(data):
    """Regression on the score, with the error that it has if the residual SD is known to be 1."""
    design = psf.propensity("z ~ x1 + x2 + x3", data)
    fit = sm.OLS(data["y"], sm.add_constant(data[["z"]].assign(score=design.scores))).fit()
    return fit.params["z"], np.sqrt(fit.normalized_cov_params.loc["z", "z"])


def fixed_sd_study(replicates):
    rng, rows = np.random.default_rng(1), []
    for n in SIZES:
        estimates, errors = np.transpose(
            [with_unit_noise(psf.datasets.binary_design(n, rng)) for _ in range(replicates)]
        )
        coverage = np.mean(np.abs(estimates - 5) < 1.96 * errors)
        rows.append({"analysis": "PSR, SD fixed at 1", "n": n, "sd": estimates.std(ddof=1), "coverage": coverage})
    return pd.DataFrame(rows)


def binary(replicates, draws):
    call = partial(psf.ate, "z ~ x1 + x2 + x3", estimators="ps_regression", draws=draws)
    analyses = {
        "Exact": lambda data: call(EXTENDED, data, estimators="regression", inference="naive"),
        "PSR, SD estimated": lambda data: call(BARE, data, inference="naive"),
        "Boot PSR": lambda data: call(BARE, data, inference="bootstrap"),
        "Bayesian Boot.": lambda data: call(BARE, data, inference="bayesian_bootstrap"),
        "PSR on the logit": lambda data: call(BARE, data, estimators=psf.PSRegression("qlogis(ps)"), inference="naive"),
    }
    study = psf.simulate(
        psf.datasets.binary_design, analyses, truth=5, n=SIZES, replicates=replicates, seed=1, n_jobs=-1
    )
    study = pd.concat([study.tidy(), fixed_sd_study(replicates)])
    blocks = [f"From {replicates:,} data sets for each size and {draws:,} draws."]
    measures = {
        "√n times the standard deviation": lambda r: f"{np.sqrt(r.n) * r.sd:.2f}",
        "Coverage (%)": lambda r: f"{100 * r.coverage:.1f}",
    }
    for k, (title, ours) in enumerate(measures.items()):
        lines = []
        for label, rows in study.groupby("analysis", sort=False):
            printed = [f" ({pair[k]:.{2 - k}f})" for pair in PRINTED_BINARY.get(label, ())] or [""] * len(SIZES)
            lines.append([label, *(ours(row) + text for row, text in zip(rows.itertuples(), printed, strict=True))])
        blocks += [f"### {title}", table(["ours (printed)", *(f"n = {n:,}" for n in SIZES)], lines)]
    publish("lecture-binary", *blocks)
    return True


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", action="store_true")
    parser.add_argument("--replicates", type=int, default=1000)
    parser.add_argument("--draws", type=int, default=500)
    options = parser.parse_args()
    sys.exit(not (binary if options.binary else continuous)(options.replicates, options.draws))
