"""The layout of the table of estimators."""

from collections.abc import Iterator, Sequence

import pandas as pd

from psformula.analysis.findings import Row
from psformula.render.document import WIDTH, Grid, fixed, number_format, p_text

MOST_CONTRAST_TABLES, CURVES_SIDE_BY_SIDE = 6, 3


class EstimatesTable:
    """A grid for each contrast or, where those are many, a column for each estimator; and numbered footnotes."""

    def __init__(self, records: Sequence[Row], exposure: str, conf_level: float, scale: str | None) -> None:
        self.records, self.exposure, self.scale = records, exposure, scale
        self.interval_name = f"{100 * conf_level:g}% CI"
        errors = [row.std_error for row in records if row.std_error > 1e-12 * abs(row.estimate)]
        self.number = number_format(errors or [row.estimate for row in records])
        texts = dict.fromkeys(text for row in records for text in self._note_texts(row))
        self._numbers = {text: number for number, text in enumerate(texts, start=1)}
        self.footnotes = [f"[{number}] {text}" for text, number in self._numbers.items()]

    @staticmethod
    def _note_texts(row: Row) -> list[str]:
        return [str(note) if note.warn else note.text for note in row.notes]

    def _marks(self, row: Row) -> str:
        return "! " * row.marked + ",".join(str(self._numbers[t]) for t in self._note_texts(row))

    def _interval(self, row: Row) -> str:
        return "" if pd.isna(row.conf_low) else f"{self.number(row.conf_low)} to {self.number(row.conf_high)}"

    def grids(self) -> list[Grid]:
        few = len({row.contrast for row in self.records}) <= MOST_CONTRAST_TABLES
        return list(self._by_contrast() if few else self._by_estimator())

    def _by_contrast(self) -> Iterator[Grid]:
        columns = [
            ("estimator", "l", lambda row: row.estimator),
            ("estimand", "l", lambda row: row.estimand),
            ("estimate", "r", lambda row: self.number(row.estimate)),
            ("SE" if self.scale in (None, "difference") else "SE(log)", "r", lambda row: self.number(row.std_error)),
            (self.interval_name, "r", self._interval),
            *[("p", "r", lambda row: p_text(row.p_value))] * bool(self.scale),
            ("inference", "l", lambda row: row.inference),
            *[("note", "l", self._marks)] * bool(self.footnotes),
        ]
        widths = [max(len(header) + 2, *(len(cell(row)) for row in self.records)) + 2 for header, _, cell in columns]
        if sum(widths) - 2 > WIDTH:
            columns = [column for column in columns if column[0] != "inference"]
            self.footnotes.insert(0, self._inference_in_words())
        headers, sides, cells = zip(*columns, strict=True)
        for (where, contrast), rows in _grouped(self.records, "where", "contrast").items():
            caption = contrast if pd.isna(rows[0].level) else f"{self.exposure} = {contrast}"
            caption += f", where {where}" * bool(where)
            yield Grid(caption, headers, [[cell(row) for cell in cells] for row in rows], "".join(sides))

    def _inference_in_words(self) -> str:
        kinds = _grouped(self.records, "inference").items()
        parts = (f"{kind} for {', '.join(dict.fromkeys(row.estimator for row in rows))}" for (kind,), rows in kinds)
        return f"Inference: {'; '.join(parts)}."

    def _by_estimator(self) -> Iterator[Grid]:
        for (where,), records in _grouped(self.records, "where").items():
            curves = list(_grouped(records, "estimator").values())
            names = [*(row.contrast for row in curves[0]), "estimand", "inference", "note"]
            for start in range(0, len(curves), CURVES_SIDE_BY_SIDE):
                shown = curves[start : start + CURVES_SIDE_BY_SIDE]
                columns = [
                    [f"{self.number(row.estimate)} ({self._interval(row)})".replace("()", "") for row in rows]
                    + [rows[0].estimand, rows[0].inference, self._marks(rows[0])]
                    for rows in shown
                ]
                yield Grid(
                    f"Estimate ({self.interval_name})" + f", where {where}" * bool(where),
                    [self.exposure, *(rows[0].estimator for rows in shown)],
                    list(zip(names, *columns, strict=True)),
                    "l" + "r" * len(shown),
                )


def _grouped(records: Sequence[Row], *keys: str) -> dict[tuple[str, ...], list[Row]]:
    groups: dict[tuple[str, ...], list[Row]] = {}
    for row in records:
        groups.setdefault(tuple(getattr(row, key) for key in keys), []).append(row)
    return groups


def heterogeneity_grid(tests: pd.DataFrame, by: str) -> Grid:
    rows = [[r.estimator, r.contrast, fixed(r.statistic, 2), str(r.df), p_text(r.p_value)] for r in tests.itertuples()]
    headers = ["estimator", "contrast", "chi-square", "df", "p"]
    return Grid(f"Test that the effect does not differ by {by}", headers, rows, "llrrr")
