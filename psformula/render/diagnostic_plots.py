"""Plots of balance and overlap."""

from typing import Any

import numpy as np
import pandas as pd

from psformula.render.canvas import axes, legend, plain, rows_axes, style, with_fonts

BINS = 40
MOST_LINES = 150
#: An estimator's name, and its weights in each group.
After = tuple[str, dict[str, np.ndarray]] | None


@with_fonts
def love(values: pd.DataFrame, label: str, limit: float, ax: Any) -> Any:
    """`values` has a row for each covariate and a column for each weighting, the unadjusted first."""
    if values.empty:
        return axes(ax)
    if len(values) > MOST_LINES:
        label += f", for the {MOST_LINES} largest of {len(values):,}"
        values = values.iloc[np.argsort(-values.abs().max(axis=1).to_numpy(), kind="stable")[:MOST_LINES]]
    values = values.iloc[np.argsort(-values.iloc[:, 0].abs().to_numpy(), kind="stable")]
    ax = rows_axes(ax, list(values.index), 0.22)
    ax.axvspan(-limit, limit, color="0.93", zorder=0)
    ax.axvline(0, color="0.4", linewidth=0.8)
    handles = [
        ax.plot(column, range(len(values)), linestyle="", markersize=5, fillstyle="full" if k else "none", **style(k))[
            0
        ]
        for k, (_, column) in enumerate(values.items())
    ]
    ax.set_xlabel(plain(label))
    legend(ax, handles, list(values.columns))
    return ax


@with_fonts
def mirrored(scores: dict[str, np.ndarray], after: After, ax: Any) -> Any:
    """The second group upwards and the first downwards, each as a share of its own rows or weight."""
    from matplotlib.ticker import FuncFormatter

    ax, edges, handles = axes(ax), np.linspace(0, 1, BINS + 1), {}
    for sign, shade, (name, values) in zip((1, -1), ("0.45", "0.85"), reversed(scores.items()), strict=True):
        weights = None if after is None else after[1][name]
        counts = np.histogram(values[0], edges, weights=weights)[0]
        shown = name if after is None else f"{name}, after {after[0]}"
        handles[shown] = ax.stairs(
            sign * counts / counts.sum(), edges, fill=True, facecolor=shade, edgecolor="0.3", linewidth=0.5
        )
        if after is not None:
            before = sign * np.histogram(values[0], edges)[0] / values.shape[1]
            outline = ax.stairs(before, edges, color="black", linestyle="--", linewidth=1, zorder=3)
    handles |= {} if after is None else {"before": outline}
    ax.axhline(0, color="black", linewidth=0.7)
    ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{100 * abs(value):.3g}%"))
    ax.set(
        xlim=(0, 1), xlabel=plain(f"Propensity score: probability of {list(scores)[1]}"), ylabel="Share of the group"
    )
    legend(ax, list(handles.values()), list(handles))
    return ax


def _boxes(ax: Any, groups: dict[str, np.ndarray], label: str) -> Any:
    """Quartiles and the whole range of each group."""
    ax = rows_axes(ax, list(groups), 0.32)
    for place, values in enumerate(groups.values()):
        low, first, median, third, high = np.quantile(values, [0, 0.25, 0.5, 0.75, 1])
        ax.plot([low, high], [place] * 2, color="black", linewidth=0.8, marker="|")
        ax.plot([first, third], [place] * 2, color="0.6", linewidth=7, solid_capstyle="butt")
        ax.plot(median, place, "o", color="black", markersize=4)
    ax.set_xlabel(plain(f"{label}: range, quartiles and median"))
    return ax


@with_fonts
def by_level(scores: dict[str, np.ndarray], after: After, ax: Any) -> Any:
    """Each level's probability among its own rows and among the rest: `after` weights, among those that have any."""
    if after is not None:
        scores = {name: values[:, after[1][name] > 0] for name, values in scores.items()}
    groups = {}
    for level, label in enumerate(scores):
        groups[f"P({label}), its own rows"] = scores[label][level]
        groups[f"P({label}), other rows"] = np.concatenate([rows[level] for k, rows in scores.items() if k != label])
    ax = _boxes(ax, groups, "Propensity score" + ("" if after is None else f" in the rows that {after[0]} keeps"))
    ax.set_xlim(-0.01, 1.01)
    return ax


@with_fonts
def at_each_time(scores: dict[str, np.ndarray], ax: Any) -> Any:
    ax = _boxes(ax, {name: values[0] for name, values in scores.items()}, "Probability of treatment at that time")
    ax.set_xlim(-0.01, 1.01)
    return ax


@with_fonts
def doses(expected: np.ndarray, observed: np.ndarray, label: str, ax: Any) -> Any:
    """Overlap is good where every expected dose meets a wide range of observed ones."""
    ax, every = axes(ax), max(len(expected) // 5000, 1)
    ax.plot(expected[::every], observed[::every], ".", color="0.2", markersize=3, alpha=0.4)
    ax.set(xlabel=plain(f"Expected {label}, given the covariates"), ylabel=plain(f"Observed {label}", 45))
    return ax


@with_fonts
def weights(groups: dict[str, np.ndarray], label: str, ax: Any) -> Any:
    """On a log scale, without the rows of no weight."""
    from matplotlib.ticker import LogFormatter

    ax = _boxes(ax, {name: values[values > 1e-6] for name, values in groups.items()}, label)
    for place, values in enumerate(groups.values()):
        largest = np.sort(values[values > 1e-6])[-10:]
        ax.plot(largest, [place] * len(largest), "o", color="black", fillstyle="none", markersize=5)
    ax.set_xscale("log")
    ax.xaxis.set(major_formatter="{x:g}", minor_formatter=LogFormatter(minor_thresholds=(2, 0.5)))
    ax.set_title("Circles: the ten largest", loc="right", fontsize=9)
    return ax
