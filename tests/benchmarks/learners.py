"""Set learners="auto" beside DoubleML with scikit-learn's boosting, for docs/learners.md.

python tests/benchmarks/learners.py [--replicates 300]
"""

import argparse
import time
import warnings

import designs
import numpy as np
import pandas as pd
from doubleml import DoubleMLData, DoubleMLIRM
from joblib import Parallel, delayed
from publish import publish, table
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

import psformula as psf
from psformula.study.learning import crossfit

ROWS = 2000
#: The design, its covariates, its effect, and by what to divide the replicates where coverage is not the question.
DESIGNS = {
    "Kang and Schafer, both models wrong": (psf.datasets.kang_schafer, 4, 10, 3),
    "interactions and thresholds": (designs.thresholds, 10, 1, 1),
}


def ours(data, names, seed, **options):
    result = psf.ate(f"z ~ {' + '.join(names)}", "y ~ z", data, estimators="aipw", seed=seed, **options)
    return result.tidy().loc[0, ["estimate", "conf_low", "conf_high"]].tolist()


def double_ml(data, names, seed):
    np.random.seed(seed)
    model = DoubleMLIRM(
        DoubleMLData(data, "y", "z", names), HistGradientBoostingRegressor(), HistGradientBoostingClassifier()
    )
    return [model.fit().coef[0], *model.confint().iloc[0]]


METHODS = {"parametric": ours, '`"auto"`': lambda *arguments: ours(*arguments, learners="auto"), "DoubleML": double_ml}


def one(generate, columns, method, seed):
    warnings.simplefilter("ignore")
    data, started = generate(ROWS, np.random.default_rng([2027, seed])), time.process_time()
    with threadpool_limits(1):
        return [*METHODS[method](data, [f"x{k + 1}" for k in range(columns)], seed), time.process_time() - started]


def own_share():
    """The part of a call that is spent outside the learners' fits and predictions, as a share of theirs."""
    held_out, inside = crossfit._held_out, []

    def clocked(*arguments):
        started = time.perf_counter()
        found = held_out(*arguments)
        inside.append(time.perf_counter() - started)
        return found

    crossfit._held_out, shares = clocked, []
    for n in (ROWS, ROWS, 50_000):  # The first call pays for imports.
        data, started = designs.thresholds(n, np.random.default_rng(n)), time.perf_counter()
        inside.clear()
        str(psf.ate("z ~ . - y", "y ~ z", data, learners="auto", seed=1))
        shares.append(f"{(time.perf_counter() - started) / sum(inside) - 1:.1%} of {sum(inside):.1f} s at {n:,} rows")
    return (
        f"For the printed default table, the package's own work adds to the learners' time {' and '.join(shares[1:])}."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=300)
    parser.add_argument("--peer-replicates", type=int, default=60)
    options, lines = parser.parse_args(), []
    for name, (generate, columns, truth, fewer) in DESIGNS.items():
        for method in METHODS:
            count = options.peer_replicates if method == "DoubleML" else options.replicates // fewer
            found = Parallel(-1)(delayed(one)(generate, columns, method, seed) for seed in range(count))
            found = pd.DataFrame(found, columns=["estimate", "low", "high", "seconds"])
            miss, covered = found["estimate"] - truth, found["low"].le(truth) & found["high"].ge(truth)
            figures = (f"{miss.mean():.3f}", f"{np.sqrt((miss**2).mean()):.3f}", f"{100 * covered.mean():.1f}")
            lines.append([name, method, str(count), *figures, f"{found['seconds'].median():.2f}"])
            print(*lines[-1], flush=True)
    headers = ["design", "AIPW with", "data sets", "bias", "RMSE", "coverage (%)", "CPU seconds"]
    publish("learners", table(headers, lines, left=2), own_share())
