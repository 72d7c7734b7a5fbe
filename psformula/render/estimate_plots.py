"""Plots of estimates: side by side, along a dose, as draws, and over a simulation."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from psformula.render.canvas import LINES, axes, legend, plain, rows_axes, style, with_fonts

MOST_TICKS, POINTS_PER_CHARACTER = 7, 5.4


def _dodged(ax: Any, table: pd.DataFrame, rows: str, series: str, per_row: float = 0.3) -> tuple[Any, list]:
    """Axes with a line for each value of `rows`, and each series with its own offset from those lines."""
    names, groups = list(table[rows].unique()), list(table.groupby(series, sort=False))
    ax = rows_axes(ax, names, max(per_row, 0.13 * len(groups)))
    offsets = (np.arange(len(groups)) - (len(groups) - 1) / 2) * 0.7 / len(groups)
    return ax, [
        (label, part, part[rows].map(names.index).to_numpy(float) + offset)
        for (label, part), offset in zip(groups, offsets, strict=True)
    ]


def _effect_axis(ax: Any, label: str, null: float | None) -> None:
    if null is not None:
        ax.axvline(null, color="0.4", linewidth=0.8, linestyle="--")
    if null == 1:
        ax.set_xscale("log")
        ticks = _ratio_ticks(*ax.get_xlim())
        ax.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        ax.minorticks_off()
    ax.set_xlabel(plain(label, 60))


def _ratio_ticks(low: float, high: float) -> np.ndarray:
    """The finest round ratios that do not crowd, with one at least on each side of 1."""
    low, high = max(low, 1e-12), min(high, 1e12)
    steps = (1 + step * np.arange(-9, 10) for step in (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1))
    ladders = [*steps, np.array([0.25, 0.35, 0.5, 0.6, 0.8, 1, 1.25, 1.5, 2, 3, 4])]
    ladders += [
        np.outer(10.0 ** np.arange(-3, 4), [1, 2, 5]).ravel(),
        *(10.0 ** np.arange(-12, 13, k) for k in (1, 3, 6)),
    ]
    for ladder in ladders:
        one = int(np.abs(ladder - 1).argmin())
        ticks = ladder[min(np.searchsorted(ladder, low), one - 1) : max(np.searchsorted(ladder, high), one + 2)]
        if ladder[0] <= low and high <= ladder[-1] and len(ticks) <= MOST_TICKS:
            break
    return ticks


class Panel(NamedTuple):
    """A line for each of `names`, with its estimate and `limits`, of shape (lines, 3), and `texts` to its right."""

    names: list[str]
    limits: np.ndarray
    texts: pd.DataFrame
    label: str
    null: float | None


@with_fonts
def annotated_forest(panels: list[Panel], ax: Any) -> Any:
    widths = {h: max(len(text) for p in panels for text in (*h.split("\n"), *p.texts[h])) for h in panels[0].texts}
    ends = np.cumsum([POINTS_PER_CHARACTER * (width + 2) for width in widths.values()])
    heights = [len(panel.names) + 0.5 for panel in panels]
    ax = axes(ax, 0.5 + 0.27 * sum(heights) + 0.65 * len(panels), 5.6 + ends[-1] / 72)
    every = [ax]
    if len(panels) > 1:
        cells = ax.get_subplotspec().subgridspec(len(panels), 1, height_ratios=heights)
        ax.set_subplotspec(cells[0])
        every += [axes(ax.figure.add_subplot(cells[k])) for k in range(1, len(panels))]
    for own, panel in zip(every, panels, strict=True):
        places, (estimates, lows, highs) = np.arange(len(panel.names)), panel.limits.T
        rows_axes(own, panel.names).grid(False)
        own.spines["left"].set_visible(False)
        own.tick_params(axis="y", length=0)
        for name, tick in zip(panel.names, own.get_yticklabels(), strict=True):
            tick.set_fontweight("normal" if name.startswith(" ") else "bold")
        own.hlines(places, lows, highs, color="black", linewidth=1.2)
        own.plot(estimates, places, "s", color="black", markersize=5)
        _effect_axis(own, panel.label, panel.null)
        for (header, texts), end in zip(panel.texts.items(), ends, strict=True):
            beside = {
                "xycoords": "axes fraction",
                "xytext": (end, 0),
                "textcoords": "offset points",
                "ha": "right",
                "fontsize": 9,
            }
            if own is ax:
                own.annotate(header, (1, 1), va="bottom", fontweight="bold", **beside)
            for place, text in enumerate(texts):
                own.annotate(text, (1, place), va="center", **beside | {"xycoords": ("axes fraction", "data")})
    return ax


@with_fonts
def forest(table: pd.DataFrame, label: str, null: float | None, ax: Any) -> Any:
    """`table` has name, series, estimate, conf_low and conf_high."""
    ax, groups = _dodged(ax, table, "name", "series")
    handles = []
    for k, (_, part, places) in enumerate(groups):
        ax.hlines(places, part["conf_low"], part["conf_high"], color=style(k)["color"], linewidth=1.2)
        handles += ax.plot(part["estimate"], places, linestyle="", markersize=5, **style(k))
    _effect_axis(ax, label, null)
    if len(groups) > 1:
        legend(ax, handles, [name for name, *_ in groups])
    return ax


@with_fonts
def curves(table: pd.DataFrame, doses: np.ndarray, labels: tuple[str, str], ax: Any) -> Any:
    """`table` has name, level, estimate, conf_low, conf_high and marked; marked rows get no band."""
    ax, handles, names = axes(ax, 4.8), [], []
    table = table.dropna(subset="estimate")
    for k, (name, part) in enumerate(table.groupby("name", sort=False)):
        part = part.sort_values("level")
        every = (k % 4, 4) if len(part) > 8 else 1
        line = {"linestyle": LINES[k % len(LINES)], "linewidth": 1.2, "markersize": 4, "markevery": every}
        handles += ax.plot(part["level"], part["estimate"], **line, **style(k))
        names.append(name)
        if not part["marked"].any() or table["marked"].all():
            ax.fill_between(
                part["level"], part["conf_low"], part["conf_high"], color=style(k)["color"], alpha=0.09, linewidth=0
            )
    low, high = ax.get_ylim()
    counts, edges = np.histogram(doses, 40, range=ax.get_xlim())
    floor = low - 0.18 * (high - low)
    ax.stairs(
        floor + 0.16 * (high - low) * counts / max(counts.max(), 1), edges, baseline=floor, fill=True, color="0.75"
    )
    ax.set(
        xlim=edges[[0, -1]],
        ylim=(floor, high),
        xlabel=plain(f"{labels[0]} (grey: its distribution)"),
        ylabel=plain(labels[1], 45),
    )
    legend(ax, handles, names)
    return ax


@with_fonts
def draws(table: pd.DataFrame, label: str, null: float | None, level: float, ax: Any) -> Any:
    """A ridge for each column's draws, over its median and central interval."""
    ax = rows_axes(ax, list(table.columns), 0.6)
    for place, (_, column) in enumerate(table.items()):
        values = column.dropna().to_numpy()
        if len(values) < 2:
            continue
        low, median, high = np.quantile(values, [(1 - level) / 2, 0.5, (1 + level) / 2])
        counts, edges = np.histogram(values, 30, range=tuple(np.quantile(values, [0.001, 0.999])))
        ax.stairs(place - 0.7 * counts / counts.max(), edges, baseline=place, fill=True, color="0.75")
        ax.plot([low, high], [place] * 2, color="black")
        ax.plot(median, place, "o", color="black", markersize=4)
    ax.set_ylim(len(table.columns) - 0.6, -0.9)
    _effect_axis(ax, label, null if null == 1 else None)
    return ax


def simulation(table: pd.DataFrame, measure: str, ideal: float, ax: Any) -> Any:
    """`table` has name, series, the measure and its Monte Carlo error."""
    margin = 1.96 * table[f"{measure}_mcse"]
    limits = {"estimate": table[measure], "conf_low": table[measure] - margin, "conf_high": table[measure] + margin}
    if measure == "coverage":  # Wilson's limits have a width even where every interval covered.
        from statsmodels.stats.proportion import proportion_confint

        low, high = proportion_confint(table[measure] * table["replicates"], table["replicates"], method="wilson")
        limits |= {"conf_low": np.minimum(low, table[measure]), "conf_high": np.maximum(high, table[measure])}
    label = {"sd": "Standard deviation", "rmse": "RMSE"}.get(measure, measure.capitalize())
    return forest(table.assign(**limits), f"{label}, with its 95% Monte Carlo interval", ideal, ax)
