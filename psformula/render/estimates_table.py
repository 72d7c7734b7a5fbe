"""The layout of the table of estimators."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pandas as pd

from psformula.analysis.findings import Findings, Row
from psformula.render.document import WIDTH, Grid, fixed, number_format, p_text
from psformula.render.labels import Labels

MOST_CONTRAST_TABLES, CURVES_SIDE_BY_SIDE, PRINTED_TIMES = 6, 3, 6
#: Degrees of freedom are printed if some are fewer than this. With more, Student's t is all but normal.
MANY_DF = 100


def _df_text(row: Row) -> str:
    return fixed(row.df, int(row.df < 10))


def effect_format(rows: Sequence[Row]) -> Callable[[float], str]:
    errors = [row.std_error for row in rows if row.std_error > 1e-12 * abs(row.estimate)]
    return number_format(errors or [row.estimate for row in rows])


class Footnotes:
    """The rows' notes, each numbered once."""

    def __init__(self, rows: Sequence[Row]) -> None:
        texts = dict.fromkeys(text for row in rows for text in self._of(row))
        self._numbers = {text: number for number, text in enumerate(texts, start=1)}
        self.texts = [f"[{number}] {text}" for text, number in self._numbers.items()]

    @staticmethod
    def _of(row: Row) -> list[str]:
        return [str(note) if note.warn else note.text for note in row.notes]

    def marks(self, row: Row) -> str:
        return "! " * row.marked + ",".join(str(self._numbers[text]) for text in self._of(row))


class EstimatesTable:
    """A grid for each contrast or, where those are many, a column for each estimator; and numbered footnotes."""

    def __init__(self, findings: Findings, labels: Labels, width: int = WIDTH) -> None:
        self.records, self.analysis, self.scale = findings.rows, findings.analysis, findings.scale
        self.labels, self.width, self.exposure = labels, width, findings.analysis.plan.study.exposure.label
        self.interval_name, self.number = f"{100 * findings.conf_level:g}% CI", effect_format(findings.rows)
        notes = Footnotes(findings.rows)
        self.footnotes, self._marks = notes.texts, notes.marks

    def _name(self, row: Row) -> str:
        is_primary = len(self.analysis.estimators) > 1 and row.estimator == self.analysis.primary
        return self.labels(row.estimator) + " (primary)" * is_primary

    def _where(self, row: Row) -> str:
        return f", where {self.labels.subgroup(self.analysis, row.part.value)}" * bool(row.where)

    def _by_basis(self, rows: list[Row]) -> dict[str, list[Row]]:
        """The default table is grouped by what each row relies on. A user's own keeps its order."""
        groups: dict[str, list[Row]] = {}
        for row in rows:
            basis = row.source.basis or self.analysis.estimators[row.estimator].support.basis
            groups.setdefault("" if self.analysis.plan.selection.named else basis, []).append(row)
        return groups

    def _interval(self, row: Row) -> str:
        return "" if pd.isna(row.conf_low) else f"{self.number(row.conf_low)} to {self.number(row.conf_high)}"

    def grids(self) -> list[Grid]:
        few = len({row.comparison_text for row in self.records}) <= MOST_CONTRAST_TABLES
        return list(self._by_contrast() if few else self._by_estimator())

    def _by_contrast(self) -> Iterator[Grid]:
        columns = [
            ("estimator", "l", self._name),
            ("estimand", "l", lambda row: row.estimand),
            ("estimate", "r", lambda row: self.number(row.estimate)),
            ("SE" if self.scale in (None, "difference") else "SE(log)", "r", lambda row: self.number(row.std_error)),
            (self.interval_name, "r", self._interval),
            *[("p", "r", lambda row: p_text(row.p_value))] * bool(self.scale),
            *[("FMI", "r", lambda row: fixed(row.fmi, 2))] * bool(self.analysis.completed),
            *[("df", "r", _df_text)] * any(row.df < MANY_DF for row in self.records),
            ("inference", "l", lambda row: row.inference),
            *[("note", "l", self._marks)] * bool(self.footnotes),
        ]
        for name in ("inference", "estimand"):
            if self._is_too_wide(columns):
                columns = [column for column in columns if column[0] != name]
                self.footnotes.insert(0, self._in_words(name))
        headers, sides, cells = zip(*columns, strict=True)
        for rows in _grouped(self.records, "where", "comparison_text").values():
            caption = f"{self.labels.contrast(self.exposure, rows[0].level, rows[0].reference)} {rows[0].when}".strip()
            caption += self._where(rows[0])
            lines = []
            for basis, group in self._by_basis(rows).items():
                lines += [*[[basis]] * bool(basis), *([cell(row) for cell in cells] for row in group)]
            yield Grid(caption, headers, lines, "".join(sides))

    def _is_too_wide(self, columns: Sequence[tuple[str, str, Callable[[Row], str]]]) -> bool:
        widths = [max(len(header) + 2, *(len(cell(row)) for row in self.records)) + 2 for header, _, cell in columns]
        return sum(widths) - 2 > self.width

    def _in_words(self, column: str) -> str:
        """What a column that has no room would hold."""
        kinds = _grouped(self.records, column).items()
        (_, (commonest,), _), *others = sorted(((-len(rows), kind, rows) for kind, rows in kinds), key=lambda k: k[0])
        names = (
            (kind, dict.fromkeys(self.labels(r.estimator) + self._where(r) for r in rows))
            for _, (kind,), rows in others
        )
        parts = [f"{kind} for {', '.join(users)}" for kind, users in names]
        return f"{column.capitalize()}: {'; '.join([*parts, 'otherwise ' * bool(parts) + commonest])}."

    def _thinned(self, rows: list[Row]) -> list[Row]:
        """A whole curve is printed at a few of its times."""
        times = list(dict.fromkeys(row.when for row in rows))
        if self.analysis.plan.request.times is not None or len(times) <= PRINTED_TIMES:
            return rows
        shown = times[:: -(len(times) // PRINTED_TIMES + 1)]
        self.footnotes.append(f"This shows {len(shown)} of {len(times)} times; tidy() and plot() have them all.")
        return [row for row in rows if row.when in shown]

    def _by_estimator(self) -> Iterator[Grid]:
        summaries = [lambda row: row.estimand, lambda row: row.inference, self._marks]
        for records in _grouped(self.records, "where").values():
            records = sorted(self._thinned(records), key=lambda row: row.place)
            curves = list(_grouped(records, "estimator").values())
            names = [*(row.comparison_text for row in curves[0]), "estimand", "inference", "note"]
            if has_few := any(row.df < MANY_DF for row in records):
                names.append("least df")
            for start in range(0, len(curves), CURVES_SIDE_BY_SIDE):
                shown = curves[start : start + CURVES_SIDE_BY_SIDE]
                columns = [
                    [f"{self.number(row.estimate)} ({self._interval(row)})".replace("()", "") for row in rows]
                    + [" / ".join(dict.fromkeys(filter(None, map(cell, rows)))) for cell in summaries]
                    + [_df_text(min(rows, key=lambda row: np.nan_to_num(row.df, nan=np.inf)))] * has_few
                    for rows in shown
                ]
                yield Grid(
                    f"Estimate ({self.interval_name})" + self._where(records[0]),
                    [self.labels(self.exposure), *(self._name(rows[0]) for rows in shown)],
                    list(zip(names, *columns, strict=True)),
                    "l" + "r" * len(shown),
                )


def _grouped(records: Sequence[Row], *keys: str) -> dict[tuple[str, ...], list[Row]]:
    groups: dict[tuple[str, ...], list[Row]] = {}
    for row in records:
        groups.setdefault(tuple(getattr(row, key) for key in keys), []).append(row)
    return groups


def heterogeneity_grid(tests: pd.DataFrame, by: str, labels: Labels) -> Grid:
    rows = [
        [
            labels(r.estimator),
            r.contrast + ("" if pd.isna(time := getattr(r, "time", None)) else f" at {time:g}"),
            fixed(r.statistic, 2),
            str(r.df) + ("" if pd.isna(r.df_error) else f", {r.df_error:.3g}"),
            p_text(r.p_value),
        ]
        for r in tests.itertuples()
    ]
    headers = ["estimator", "contrast", "Wald statistic", "df", "p"]
    return Grid(f"Test that the effect does not differ by {labels.term(by)}", headers, rows, "llrrr")
