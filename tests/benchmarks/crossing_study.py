"""Cross every pair of features in one simulated world, and hold each unmarked estimate to the truth.

    python tests/benchmarks/crossing_study.py [--seed 0] [--only TEXT]

It fails if an estimate lies over 4 standard errors from the truth, if many calls are refused or have their primary
estimate marked, or if ignoring a feature does no harm, which would make the world too easy. A new feature joins
`FEATURES`, and `world.py`.
"""

import argparse
import sys
import warnings
from itertools import combinations

import joblib
import numpy as np
from threadpoolctl import threadpool_limits
from world import MATCHERS, TIMES, Call, World

import psformula as psf

FEATURES = {
    "exposure": ["binary", "multi", "dose", "history"],
    "outcome": ["numeric", "binary", "count", "rate", *TIMES],
    "estimand": ["ATE", "ATT", "ATC", "ATO"],
    "scale": ["difference", "ratio", "means"],
    "weights": [False, True],
    "units": ["rows", "clusters", "survey"],
    "subgroups": [False, True],
    "missing": ["none", "dropped", "indicator", "covariate", "outcome", "censoring"],
    "follow_up": ["complete", "dropout", "named", "unmodelled", "entry"],
    "competing": [False, True],
    "scores": ["fitted", "supplied", "learned"],
    "route": ["formulas", "design", *MATCHERS],
    "trim": [False, True],
}
MOST_ERRORS, MOST_REFUSED, MOST_MARKED = 4, 0.03, 0.1
#: A world, and the features whose neglect there must put the estimator far from the truth.
NEGLECTS = [
    (Call(weights=True), {"weights": False}, "aipw"),
    (Call(missing="covariate"), {"missing": "none"}, "aipw"),
    (Call(missing="outcome"), {"missing": "none"}, "aipw"),
    (Call(missing="censoring"), {"missing": "none"}, "aipw"),
    (Call(missing="indicator"), {"missing": "none"}, "aipw"),
    (Call(outcome="risk", follow_up="dropout"), {"follow_up": "complete"}, "ipw"),
    (Call(outcome="hazard", scale="ratio", follow_up="named"), {"follow_up": "complete"}, "ipw"),
    (Call(outcome="hazard", scale="ratio", follow_up="entry"), {}, "ipw"),
    (Call(estimand="ATT", route="optimal"), {}, "matching"),
    (Call(exposure="dose"), {}, "naive"),
    (Call(exposure="history"), {}, "naive"),
]


def is_supported(call):
    """Whether the features make sense together, and the manual does not refuse them."""
    is_time, has_levels, is_matched = (
        call.outcome in TIMES,
        call.exposure in ("binary", "multi"),
        call.route in MATCHERS,
    )
    needs = [
        (call.follow_up != "complete" or call.competing, is_time),
        (is_time, has_levels and call.missing not in ("outcome", "censoring")),
        (call.outcome == "hazard", call.scale == "ratio" and not (is_matched and call.exposure == "multi")),
        (call.outcome == "rate", call.missing != "censoring"),
        (call.estimand != "ATE" or call.trim or is_matched, has_levels),
        (call.estimand == "ATC" or call.route == "full", call.exposure == "binary"),
        (is_matched, call.estimand != "ATO" and call.scores != "learned"),
        (call.route in ("pairs", "optimal"), call.estimand == "ATT"),  # There are too few treated to pair the others.
        (call.scores == "learned", has_levels and call.outcome in ("numeric", "binary", "count")),
        (call.scores == "learned", call.missing != "censoring" and call.estimand != "ATO"),
        (call.exposure == "history", call.outcome in ("numeric", "binary", "count") and call.scores == "fitted"),
        (call.exposure == "history", call.missing in ("none", "dropped", "censoring")),
    ]
    return all(need for applies, need in needs if applies)


def pairs_of(call):
    return set(combinations(vars(call).items(), 2))


def covering_calls(rng):
    """Few calls that together hold every supported pair of features: each is the one that adds the most pairs."""
    drawn = {name: rng.integers(len(values), size=150_000) for name, values in FEATURES.items()}
    calls = (
        Call(*(values[k] for values, k in zip(FEATURES.values(), row, strict=True)))
        for row in zip(*drawn.values(), strict=True)
    )
    candidates = {call: pairs_of(call) for call in calls if is_supported(call)}
    uncovered, chosen = set().union(*candidates.values()), []
    count = len(uncovered)
    while uncovered:
        chosen.append(max(candidates, key=lambda call: len(candidates[call] & uncovered)))
        uncovered -= candidates[chosen[-1]]
    return chosen, count


def distances(world, result):
    """The result's table, with each estimate's distance from the truth in its standard errors."""
    table = result.tidy()
    linked = np.log if world.call.scale == "ratio" else np.asarray
    truth = [world.truth(row, result) for _, row in table.iterrows()]
    return table.assign(truth=truth, off=(linked(table["estimate"]) - linked(truth)) / table["std_error"])


def promises(table, call):
    """The lines that must be right. Some say that they assume more of the effect's shape than this world grants."""
    assumes_more = table["estimand"].str.contains("if constant|as modelled")
    # Where the effect varies, this is the overlap-weighted one only if the outcome is linear in the score.
    assumes_more |= (table["estimator"] == "ps_regression") & (call.outcome != "numeric")
    return table[~(table["marked"] | assumes_more | (table["estimator"] == "naive"))]


def quietly(analyse):
    with warnings.catch_warnings(action="ignore", category=psf.PsformulaWarning), threadpool_limits(1):
        return analyse()


def try_call(call, seed):
    """What went wrong, whether the primary estimate was marked, and the distances of the estimates that count."""
    world = World(call, seed)
    try:
        result = quietly(world.analyse)
    except psf.PsformulaError as error:
        return [f"refused: {call}: {' '.join(error.args[:2])}"], False, []
    table = distances(world, result)
    held = promises(table, call)
    # Scores of the whole population are wrong for those of it who enter.
    deserves_a_mark = call.follow_up == "unmodelled" or (call.follow_up, call.scores) == ("entry", "supplied")
    primary = table[table["estimator"] == result.primary]
    wrong = held[(held["off"].abs() > MOST_ERRORS) | (held["estimator"] == result.primary) & held["estimate"].isna()]
    faults = [
        f"wrong: {call}: {r.estimator} gives {r.estimate:.3f} for {r.truth:.3f} ({r.off:+.1f})"
        for r in wrong.itertuples()
    ]
    return faults, bool(primary["marked"].any()) and not deserves_a_mark, held["off"].dropna().tolist()


def try_neglect(call, features, estimator, seed):
    world = World(call, seed, n=60_000)
    result = quietly(lambda: world.analyse(world.ignoring(**features)))
    table = distances(world, quietly(world.analyse)).query("estimator == @estimator")
    neglectful = result.tidy().query("estimator == @estimator")
    linked = np.log if call.scale == "ratio" else np.asarray
    off = np.abs(
        (linked(neglectful["estimate"].to_numpy()) - linked(table["truth"].to_numpy())) / neglectful["std_error"]
    ).max()
    return [] if off > MOST_ERRORS else [f"too easy: {call}: {estimator} is only {off:.1f} off without {features}"]


def try_neglecting_clusters(seed):
    world = World(Call(units="clusters"), seed)
    calls = (world.call, world.ignoring(units="rows"))
    right, wrong = (quietly(lambda call=call: world.analyse(call)).tidy()["std_error"].min() for call in calls)
    return [] if right > 1.5 * wrong else ["too easy: the clusters hardly add to the standard errors"]


def main(seed, only):
    calls, pairs = covering_calls(np.random.default_rng(seed))
    numbered = [(call, 1000 * seed + number) for number, call in enumerate(calls) if only in str(call)]
    with joblib.Parallel(-1) as parallel:
        faults, marked, off = zip(*parallel(joblib.delayed(try_call)(*call) for call in numbered), strict=True)
        easy = parallel(joblib.delayed(try_neglect)(*neglect, seed) for neglect in NEGLECTS)
    lines = [line for found in (*faults, *easy, try_neglecting_clusters(seed)) for line in found]
    refused, off = [line for line in lines if line.startswith("refused")], np.abs(np.concatenate(off))
    print(*lines, *(f"marked: {call}" for (call, _), flag in zip(numbered, marked, strict=True) if flag), sep="\n")
    print(
        f"{len(numbered)} calls over {pairs} pairs of features: {len(refused)} refused, {sum(marked)} with the primary "
        f"estimate marked. Of {len(off):,} unmarked estimates, {np.mean(off < 1.96):.1%} lie within 1.96 standard "
        f"errors of the truth, and the farthest at {off.max():.1f}."
    )
    return len(lines) == len(refused) <= MOST_REFUSED * len(numbered) and np.mean(marked) <= MOST_MARKED


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="only the calls whose description has this text")
    sys.exit(not main(**vars(parser.parse_args())))
