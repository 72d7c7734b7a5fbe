"""Several analyses in one table, and in one forest plot."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from psformula.analysis.comparison import Line, SideBySide
from psformula.render import estimate_plots
from psformula.render.document import Document, Grid, p_text
from psformula.render.estimates_table import Footnotes, effect_format
from psformula.render.header import quantity
from psformula.render.labels import Labels


def usual_layout(found: SideBySide) -> str:
    """Specifications of one quantity stand in columns."""
    quantities = {each.outcome.quantity for each in found.analyses.values()}
    has_subgroups = any(line.row.where for line in found.shown)
    return "rows" if has_subgroups or len(quantities) > 1 else "columns"


class Layout:
    """What the lines to show have in common goes into the title, and the rest into each line's name."""

    def __init__(self, found: SideBySide, labels: Labels) -> None:
        self.lines, self.labels = found.shown, labels
        self.footnotes = Footnotes([line.row for line in self.lines])
        self.interval_names = dict.fromkeys(f"{100 * line.findings.conf_level:g}%" for line in self.lines)
        self.facets: dict[str, Callable[[Line], str]] = {
            "quantity": lambda line: quantity(line.findings.outcome, labels),
            "contrast": lambda line: labels.contrast(_exposure(line), line.row.level, line.row.reference),
            "time": lambda line: line.row.when,
            "estimator": lambda line: labels(line.row.estimator),
            "estimand": lambda line: line.row.estimand,
        }
        if len(self.interval_names) > 1:
            self.facets["level"] = lambda line: f"{100 * line.findings.conf_level:g}% CI"
        self.varying = [key for key, facet in self.facets.items() if len(set(map(facet, self.lines))) > 1]
        self.interval_name = f"{next(iter(self.interval_names))} CI" if len(self.interval_names) == 1 else "CI"
        self.numbers = {
            name: effect_format([line.row for line in self.lines if line.findings.outcome.quantity == name])
            for name in {line.findings.outcome.quantity for line in self.lines}
        }

    @property
    def title(self) -> str:
        return "; ".join(
            filter(None, (facet(self.lines[0]) for k, facet in self.facets.items() if k not in self.varying))
        )

    def facet_text(self, line: Line, skipped: tuple[str, ...] = ()) -> str:
        return ", ".join(filter(None, (self.facets[key](line) for key in self.varying if key not in skipped)))

    def number(self, line: Line, value: float) -> str:
        return self.numbers[line.findings.outcome.quantity](value)

    def estimate(self, line: Line) -> str:
        estimate, low, high = (self.number(line, v) for v in (line.row.estimate, line.row.conf_low, line.row.conf_high))
        return f"{estimate} ({low} to {high})" if low else estimate or "no estimate"

    def subgroup(self, line: Line) -> str:
        return self.labels.subgroup(line.findings.analysis, line.row.part.value)

    def entries(self) -> Iterator[tuple[str, Line | None, float]]:
        """Each line's name, the line unless it heads subgroups, and there the p-value for their difference."""
        blocks: dict[tuple[str, str], list[Line]] = {}
        for line in self.lines:
            blocks.setdefault((line.analysis, self.facet_text(line, ("quantity",))), []).append(line)
        for (analysis, facets), lines in blocks.items():
            name = self.labels(analysis) + f" ({facets})" * bool(facets)
            if not lines[0].row.where:
                yield name, lines[0], np.nan
                continue
            yield name, None, lines[0].p_interaction
            yield from ((f"  {self.subgroup(line)}", line, np.nan) for line in lines)

    def owners(self) -> list[Line]:
        """Each entry's line or, for a heading, that of its first subgroup."""
        lines = [line for _, line, _ in self.entries()]
        return [next(filter(None, lines[place:])) for place in range(len(lines))]

    def columns(self) -> dict[str, list[str]]:
        """Those that the table and the plot share, one cell for each entry."""
        entries = list(self.entries())

        def of_lines(cell: Callable[[Line], str]) -> list[str]:
            return ["" if line is None else cell(line) for _, line, _ in entries]

        columns = {
            "N": of_lines(lambda line: f"{line.row.n:,}" if line.row.n else ""),
            "Events": of_lines(lambda line: "" if np.isnan(line.events) else f"{line.events:,.0f}"),
            f"Estimate ({self.interval_name})": of_lines(self.estimate),
            "p": of_lines(lambda line: p_text(line.row.p_value) if line.findings.scale else ""),
            "p for\ninteraction": [p_text(p) for *_, p in entries],
            "Note": of_lines(lambda line: self.footnotes.marks(line.row)),
        }
        return {header: cells for header, cells in columns.items() if any(cells)}

    def notes(self) -> list[str]:
        analyses = {line.analysis: line.findings.analysis for line in self.lines}
        warned = (
            f"{self.labels(name)}: {n.text}"
            for name, analysis in analyses.items()
            for n in analysis.notes
            if n.warn and n.code != "failure"
        )
        return [*self.footnotes.texts, *warned]


def _exposure(line: Line) -> str:
    return line.findings.analysis.plan.study.exposure.label


def document(found: SideBySide, layout: str, labels: Labels) -> Document:
    shown = Layout(found, labels)
    return _in_rows(shown) if layout == "rows" else _in_columns(shown)


def _in_rows(shown: Layout) -> Document:
    columns, rows, heading = shown.columns(), [], ""
    for (name, _, _), line, *cells in zip(shown.entries(), shown.owners(), *columns.values(), strict=True):
        if "quantity" in shown.varying and heading != (heading := shown.facets["quantity"](line)):
            rows.append([heading])
        rows.append([name, *cells])
    return Document(shown.title, grids=[Grid("", ["", *columns], rows, "l" + "r" * len(columns))], notes=shown.notes())


def _in_columns(shown: Layout) -> Document:
    by_column: dict[tuple[str, str, str], dict[str, Line]] = {}
    for line in shown.lines:
        heading = "\n".join(filter(None, [shown.labels(line.analysis), shown.subgroup(line)]))
        by_column.setdefault((line.analysis, line.row.where, heading), {})[
            f"{line.row.estimator} {line.row.comparison_text}"
        ] = line
    several = max(map(len, by_column.values())) > 1
    in_names = ("contrast", "time", "estimator") if several else ()
    rows = []
    for key in dict.fromkeys(key for lines in by_column.values() for key in lines) if several else [None]:
        lines = [lines.get(key) if key else next(iter(lines.values())) for lines in by_column.values()]
        first = next(filter(None, lines))
        name = ", ".join(shown.facets[k](first) for k in in_names if k in shown.varying) or "Estimate"
        rows.append([name, *(_with_marks(shown, line) if line else "" for line in lines)])
        rows.append(["", *(f"({_error(shown, line)})".replace("()", "") if line else "" for line in lines)])

    def summary(name: str, cell: Callable[[Line], str]) -> list[str]:
        return [name, *(" / ".join(dict.fromkeys(map(cell, lines.values()))) for lines in by_column.values())]

    rows += [summary(key.capitalize(), shown.facets[key]) for key in shown.varying if key not in (*in_names, "level")]
    rows.append(summary("N", lambda line: f"{line.row.n:,}"))
    headers = ["", *(f"({number})\n{heading}" for number, (*_, heading) in enumerate(by_column, start=1))]
    of_logs = ", of the logarithm for a ratio" * any(line.findings.is_ratio for line in shown.lines)
    notes = [f"Standard errors are in parentheses{of_logs}.", *shown.notes()]
    return Document(shown.title, grids=[Grid("", headers, rows, "l" + "r" * len(by_column))], notes=notes)


def _with_marks(shown: Layout, line: Line) -> str:
    marks = shown.footnotes.marks(line.row).strip()
    return shown.number(line, line.row.estimate) + f" [{marks}]" * bool(marks)


def _error(shown: Layout, line: Line) -> str:
    return shown.number(line, line.row.std_error)


def plot(found: SideBySide, labels: Labels, ax: Any) -> Any:
    shown = Layout(found, labels)
    entries = list(shown.entries())
    table = pd.DataFrame({header: cells for header, cells in shown.columns().items() if header not in ("p", "Note")})
    names = [name + " (!)" * bool(line and line.row.marked) for name, line, _ in entries]
    rows = (line and line.row for _, line, _ in entries)
    limits = np.array([(row.estimate, row.conf_low, row.conf_high) if row else (np.nan,) * 3 for row in rows])
    by_axis: dict[str, dict[int, Line]] = {}
    for place, line in enumerate(shown.owners()):
        by_axis.setdefault(_axis(line), {})[place] = line
    panels = []
    for lines in by_axis.values():
        places, first = list(lines), next(iter(lines.values()))
        outcomes = [line.findings.outcome for line in lines.values()]
        quantities = {quantity(outcome, labels) for outcome in outcomes}
        measures = dict.fromkeys(outcome.measure.rpartition(" ")[0] for outcome in outcomes)
        label = quantities.pop() if len(quantities) == 1 else " or ".join(measures)
        label += "" if "contrast" in shown.varying else f", {shown.facets['contrast'](first)}"
        label += "" if "time" in shown.varying else f" {first.row.when}"
        panel = [names[k] for k in places], limits[places], table.iloc[places], label, first.findings.null
        panels.append(estimate_plots.Panel(*panel))
    return estimate_plots.annotated_forest(panels, ax)


def _axis(line: Line) -> str:
    """Ratios share an axis, and so do risks. Any other quantity has units of its own."""
    outcome = line.findings.outcome
    if line.findings.is_ratio:
        return "ratio"
    return outcome.measure if outcome.limits_of_mean == (0, 1) else outcome.quantity
