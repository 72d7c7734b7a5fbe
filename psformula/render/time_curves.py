"""Adjusted curves over time, with their bands and the numbers at risk."""

from typing import Any

import numpy as np

from psformula.analysis.counts import numbers_at_risk
from psformula.analysis.curves import at_every_event
from psformula.analysis.findings import Findings, Row
from psformula.render.canvas import LINES, axes, legend, plain, style, with_fonts
from psformula.render.header import arm_names
from psformula.render.labels import Labels

LINE_POINTS = 13


@with_fonts
def plot(findings: Findings, rows: list[Row], names: list[str], label: str, labels: Labels, ax: Any) -> Any:
    """`names` has one for each of the `rows`, and the rows of one name are a curve."""
    outcome: Any = findings.outcome
    arms, curves = arm_names(findings.analysis, labels), dict[str, list[Row]]()
    for name, row in zip(names, rows, strict=True):
        curves.setdefault(name, []).append(row)
    parts = [part for part, _ in findings.analysis.stages()]
    ax, handles = axes(ax, 4.4 + 0.2 * len(arms) * len(parts)), []
    in_steps = not (outcome.horizons or outcome.loses_time)
    for k, curve in enumerate(curves.values()):
        points = [(row.time, row.estimate, row.conf_low, row.conf_high) for row in curve]
        origin = [(0, *[0 if outcome.loses_time else outcome.from_loss(0)] * 3)] * (findings.scale is None)
        is_whole = in_steps and not any(row.source.has_failed for row in curve)
        times, values, low, high = at_every_event(curve) if is_whole else np.transpose(origin + points)
        line = {"drawstyle": "steps-post", "marker": ""} if in_steps else {"markersize": 4}
        handles += ax.plot(times, values, linestyle=LINES[k % len(LINES)], linewidth=1.3, **style(k) | line)
        ax.fill_between(times, low, high, step="post" if in_steps else None, color=style(k)["color"], alpha=0.12, lw=0)
    if findings.null is not None:
        ax.axhline(findings.null, color="0.4", linewidth=0.8, linestyle="--")
    ax.set(xlim=(0, None), xlabel=plain(labels(outcome.formula.surv.stop.label)), ylabel=plain(label, 45))
    legend(ax, handles, list(curves))
    ticks = np.array([tick for tick in ax.get_xticks() if 0 <= tick <= ax.get_xlim()[1]])
    lines: list[Any] = [("At risk", [])]
    counted_for = rows[0].estimator if len({row.estimator for row in rows}) == 1 else findings.analysis.primary
    for part in parts:
        names = [", ".join(filter(None, [arm, labels.subgroup(findings.analysis, part.value)])) for arm in arms]
        lines += zip(names, numbers_at_risk(part, counted_for, ticks), strict=True)
    for number, (name, counts) in enumerate(lines, start=3):
        below = {"xycoords": ("data", "axes fraction"), "textcoords": "offset points", "fontsize": 9}
        ax.annotate(plain(name, 40), (0, 0), (-20, -LINE_POINTS * (number + 0.5)), ha="right", **below)
        for tick, count in zip(ticks, counts, strict=False):
            ax.annotate(f"{count:,}", (tick, 0), (0, -LINE_POINTS * (number + 0.5)), ha="center", **below)
    return ax
