"""Time inputs that are one step from the usual ones, against the usual ones, for docs/speed.md.

python tests/benchmarks/cliffs.py
"""

import warnings
from functools import partial

import numpy as np
from publish import publish, table
from speed import Problem, duration, in_turns, peak, timed

import psformula as psf


def line(work, found, measure, most, unit):
    print(work, found, flush=True)
    return [work, found, f"{most:g}{unit}", "yes" if measure <= most else "**no**"]


def against(work, harder, usual, most):
    (slow, _), (fast, _) = in_turns(harder, usual, rounds=3)
    return line(
        work, f"{slow / fast:.1f} times ({duration(slow)} against {duration(fast)})", slow / fast, most, " times"
    )


def with_levels(count):
    problem, rng = Problem(100_000, 10), np.random.default_rng(count)
    pull = np.outer(problem.data["x0"], np.linspace(-0.4, 0.4, count))
    problem.data["arm"] = (pull + rng.gumbel(size=pull.shape)).argmax(axis=1)
    return partial(problem.tidy, z="arm")


def factors():
    yield against(
        "the default table with a factor of 500 levels, 100,000 × 10",
        Problem(100_000, 10, 500).tidy,
        Problem(100_000, 10).tidy,
        8,
    )
    largest = Problem(1_000_000, 10, 5000).tidy
    size, seconds = peak(largest) / 1e9, timed(largest, 0, 1)[0]
    yield line("the same with 5,000 levels, on a million rows", f"{size:.1f} GB, {duration(seconds)}", size, 4, " GB")


def levels():
    yield against("30 exposure levels against 3, 100,000 × 10", with_levels(30), with_levels(3), 30)


def doses():
    def curve(n, count):
        return partial(Problem(n, 10).tidy, z="dose", call=psf.apo, at=np.linspace(-1, 1, count))

    many, few = peak(curve(100_000, 200)), peak(curve(100_000, 20))
    found = f"{many / few:.1f} times ({many / 1e6:,.0f} MB against {few / 1e6:,.0f} MB)"
    yield line("memory for a curve at 200 doses against 20, 100,000 × 10", found, many / few, 2, " times")
    size = peak(curve(500_000, 500)) / 1e9
    yield line("the same at 500 doses, on 500,000 rows", f"{size:.1f} GB", size, 4, " GB")


def resampling():
    wide = partial(Problem(30_000, 200).tidy, estimators="aipw", inference="bootstrap")
    each = 1000 * (timed(partial(wide, draws=136), 0, 1)[0] - timed(partial(wide, draws=34), 0, 1)[0]) / 102
    yield line("a bootstrap replicate of AIPW, 30,000 × 200", f"{each:.1f} ms", each, 15, " ms")


def kernel():
    matching = partial(Problem(30_000, 20).tidy, estimators=psf.Matching(kernel="epanechnikov"), draws=200)
    seconds = timed(matching)[0]
    yield line("kernel matching with 200 draws, 30,000 × 20", duration(seconds), seconds, 1, " s")


PARTS = (factors, levels, doses, resampling, kernel)

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    publish("speed-cliffs", table(["work", "measured", "at most", "met"], [row for part in PARTS for row in part()]))
