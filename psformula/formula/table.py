"""The user's frame, read by column name and never changed."""

from collections.abc import Mapping
from typing import Any

import narwhals.stable.v1 as nw
import pandas as pd

from psformula.errors import PsformulaError, listing, suggestion


class Table:
    """A pandas frame, or any frame that narwhals reads."""

    def __init__(self, data: Any) -> None:
        if isinstance(data, pd.DataFrame):
            self.frame: Any = data.copy(deep=False)
            self.index = data.index
        else:
            frame = nw.from_native(data, pass_through=True)
            if not isinstance(frame, nw.DataFrame | nw.LazyFrame):
                raise PsformulaError(
                    "`data` is not a data frame.",
                    f"Found a value of type {type(data).__name__}.",
                    "Pass pd.DataFrame(data)."
                    if isinstance(data, Mapping)
                    else "Pass a pandas, polars or Arrow frame; read a file first, as with pd.read_csv.",
                )
            self.frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
            self.index = pd.RangeIndex(len(self.frame))
        self.labels = [str(label) for label in self.frame.columns]
        # Spaces around a header do not count, unless they alone tell two columns apart.
        self.positions: dict[str, list[int]] = {}
        exact = set(self.labels)
        for position, label in enumerate(self.labels):
            self.positions.setdefault(label, []).append(position)
            if label.strip() not in exact:
                self.positions.setdefault(label.strip(), []).append(position)

    def __contains__(self, name: str) -> bool:
        return name in self.positions

    def position(self, name: str) -> int:
        if name not in self:
            raise self.unknown(name)
        if len(self.positions[name]) > 1:
            raise PsformulaError(
                f"The column name {name!r} is ambiguous.",
                f"The data has {len(self.positions[name])} columns of that name.",
                "Rename or drop the duplicates.",
            )
        return self.positions[name][0]

    def column(self, position: int) -> pd.Series:
        label = self.frame.columns[position]
        if isinstance(self.frame, pd.DataFrame):
            return self.frame[label] if self.frame.columns.is_unique else self.frame.iloc[:, position]
        series = self.frame.get_column(label)
        if series.dtype in (nw.Categorical, nw.Enum):
            # A polars Categorical lists its labels in the order that they were met, which means nothing.
            unordered = series.dtype == nw.Categorical and self.frame.implementation.is_polars()
            levels = None if unordered else series.cat.get_categories().to_list()
            return pd.Series(pd.Categorical(series.to_list(), categories=levels))
        plain = series.dtype.is_numeric() and not series.null_count()
        return pd.Series(series.to_numpy() if plain else series.to_list())

    def to_pandas(self) -> pd.DataFrame:
        if isinstance(self.frame, pd.DataFrame):
            return self.frame
        return pd.DataFrame({label: self.column(k) for k, label in enumerate(self.labels)})

    def unknown(self, name: str) -> PsformulaError:
        """The error for a name that is no column, with the likely cause."""
        return PsformulaError(
            f"There is no column {name!r} in the data.",
            f"Its columns are {listing(self.labels, 12) or 'none'}.",
            self._misreading(name)
            or suggestion(name, self.labels) + "Put names with spaces or symbols in `backticks`.",
        )

    def _misreading(self, name: str) -> str | None:
        if name in self.index.names:
            return f"{name!r} is the frame's index: call data.reset_index() first."
        if any(label.startswith("sep=") for label in self.labels):
            return "The file starts with a 'sep=' line: read it with skiprows=1 and that separator."
        for separator in ";\t|, ":
            if any(name in label.replace('"', "").split(separator) for label in self.labels):
                if separator == " " and len(self.labels) > 1:
                    break
                return f"The file seems to be separated by {separator!r}: read it with sep={separator!r}."
        first_rows = (self.column(k).head(20) for k in range(min(len(self.labels), 200)))
        in_rows = any(name == str(value).strip() for column in first_rows for value in column)
        if in_rows or len(self.labels) == 1 or sum(c.startswith("Unnamed: ") for c in self.labels) > 1:
            return "The header seems to stand lower, under a title: read the file with skiprows= or header=."
        if self.labels and all(label.lstrip("-").replace(".", "").isdigit() for label in self.labels):
            return "The file seems to have no header: read it with header=None and names=[...]."
        return None
