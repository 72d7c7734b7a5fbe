"""Set learners="auto" beside DoubleML with scikit-learn's boosting, for docs/learners.md.

python tests/benchmarks/learners.py [--replicates 150]
"""

import argparse
import time
import warnings

import designs
import numpy as np
import pandas as pd
from doubleml import DoubleMLData, DoubleMLIRM
from joblib import Parallel, delayed
from learner_designs import DESIGNS
from publish import publish, table
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

import psformula as psf
from psformula.study.learning import crossfit

ROWS = 2000


def ours(data, seed, **options):
    result = psf.ate("z ~ . - y", "y ~ z", data, estimators="aipw", seed=seed, **options)
    return result.tidy().loc[0, ["estimate", "conf_low", "conf_high", "marked"]].tolist()


def double_ml(data, seed):
    np.random.seed(seed)
    model = DoubleMLIRM(DoubleMLData(data, "y", "z"), HistGradientBoostingRegressor(), HistGradientBoostingClassifier())
    return [model.fit().coef[0], *model.confint().iloc[0], False]


METHODS = {"parametric": ours, '`"auto"`': lambda *arguments: ours(*arguments, learners="auto"), "DoubleML": double_ml}


def one(generate, rows, method, seed):
    warnings.simplefilter("ignore")
    data, started = generate(rows, np.random.default_rng([2027, seed])), time.process_time()
    with threadpool_limits(1):
        return [*METHODS[method](data, seed), time.process_time() - started]


def summary(found):
    """Bias, RMSE, coverage, the share that is marked, coverage among the others, and time."""
    miss, sound = found["estimate"] - 1, found[~found["marked"]]
    shares = (found["covered"].mean(), found["marked"].mean(), sound["covered"].mean() if len(sound) >= 10 else np.nan)
    percentages = (f"{100 * share:.0f}".replace("nan", "") for share in shares)
    return [f"{miss.mean():.3f}", f"{np.sqrt((miss**2).mean()):.3f}", *percentages, f"{found['seconds'].median():.2f}"]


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
    parser.add_argument("--replicates", type=int, default=150)
    parser.add_argument("--peer-replicates", type=int, default=30)
    options, lines, learned = parser.parse_args(), [], []
    for name, (generate, rows) in DESIGNS.items():
        for method in METHODS:
            count = options.peer_replicates if method == "DoubleML" else options.replicates
            found = Parallel(-1)(delayed(one)(generate, rows, method, seed) for seed in range(count))
            found = pd.DataFrame(found, columns=["estimate", "low", "high", "marked", "seconds"])
            found["covered"] = found["low"].le(1) & found["high"].ge(1)
            learned += [found] * ("auto" in method)
            lines.append([f"{name}, {rows:,} rows", method, str(count), *summary(found)])
            print(*lines[-1], flush=True)
    sound = pd.concat(learned).query("not marked")
    pooled = f'In all, {sound["covered"].mean():.0%} of the {len(sound)} unmarked intervals of `"auto"` cover.'
    headers = ["design", "AIPW with", "data sets", "bias", "RMSE", "covered (%)", "marked (%)", "covered if not (%)"]
    publish("learners", table([*headers, "CPU seconds"], lines, left=2), pooled, own_share())
