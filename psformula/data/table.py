"""The user's frame, read by column name and never changed."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import narwhals.stable.v1 as nw
import pandas as pd

from psformula.data.cleaning import clean
from psformula.errors import PsformulaError, listing, suggestion

# From pandas 3 a shallow copy is safe from later edits, and costs nothing.
_EDITS_REACH_COPIES = int(pd.__version__.partition(".")[0]) < 3


def _tidy(name: str) -> str:
    """Spaces and line breaks in a header do not count, nor a byte-order mark."""
    return " ".join(unicodedata.normalize("NFC", name).lstrip("\ufeff").split())


class Table:
    """A pandas frame, or any frame that narwhals reads, as it was when given. `source` is the user's own."""

    def __init__(self, data: Any) -> None:
        self.source = data
        self.kept: Sequence[str] = ()
        #: If this is an imputation, the columns that it completed, and the table that had the gaps.
        self.filled: Mapping[str, pd.Series] = {}
        self.incomplete: Table | None = None
        if isinstance(data, pd.DataFrame):
            self.frame: Any = data.copy(deep=_EDITS_REACH_COPIES)
            self.index = self.frame.index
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
            self.frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame.clone()
            self.index = pd.RangeIndex(len(self.frame))
        self.labels = [str(label) for label in self.frame.columns]
        self._positions: dict[str, list[int]] = {}
        exact = set(self.labels)
        for position, label in enumerate(self.labels):
            name = _tidy(label)
            self._positions.setdefault(label if name in exact else name, []).append(position)

    @property
    def names(self) -> list[str]:
        return list(self._positions)

    def __contains__(self, name: Any) -> bool:
        return name in self._positions or _tidy(name) in self._positions

    def name_of(self, written: str) -> str:
        """The one name of the column that the user means: its tidied header, unless another has that."""
        if written not in self:
            raise self.unknown(written)
        name = written if written in self._positions else _tidy(written)
        if len(self._positions[name]) > 1:
            raise PsformulaError(
                f"The column name {name!r} is ambiguous.",
                f"The data has {len(self._positions[name])} columns of that name.",
                "Rename or drop the duplicates.",
            )
        return name

    def column(self, name: str) -> pd.Series:
        name = self.name_of(name)
        return self.filled[name] if name in self.filled else self._at(self._positions[name][0])

    def with_columns(self, filled: Mapping[str, pd.Series]) -> "Table":
        table = self.keeping(self.kept)
        table.filled, table.incomplete = {name: column.set_axis(self.index) for name, column in filled.items()}, self
        return table

    def as_given(self) -> "Table":
        return self if self.incomplete is None else self.incomplete.keeping(self.kept)

    def _at(self, position: int) -> pd.Series:
        label = self.frame.columns[position]
        if isinstance(self.frame, pd.DataFrame):
            return self.frame[label] if self.frame.columns.is_unique else self.frame.iloc[:, position]
        series = self.frame.get_column(label)
        if series.dtype in (nw.Categorical, nw.Enum):
            # Unless it is ordered, it lists its labels as they were met, which means nothing.
            ordered = series.dtype == nw.Enum or (
                self.frame.implementation.is_pyarrow() and nw.is_ordered_categorical(series)
            )
            levels = series.cat.get_categories().to_list() if ordered else None
            return pd.Series(pd.Categorical(series.to_list(), levels, ordered))
        if series.dtype.is_numeric() and not series.null_count():
            return pd.Series(series.to_numpy())
        return pd.Series(series.to_list(), dtype="Int64" if series.dtype == nw.Int64 else None)

    def to_pandas(self) -> pd.DataFrame:
        is_pandas = isinstance(self.frame, pd.DataFrame)
        frame = self.frame if is_pandas else pd.DataFrame({label: self._at(k) for k, label in enumerate(self.labels)})
        frame = frame.copy() if self.filled else frame
        for name, column in self.filled.items():
            frame.isetitem(self._positions[name][0], column.array)
        return frame

    def keeping(self, names: Sequence[str]) -> "Table":
        """This table, with `names` as the columns in use."""
        table = object.__new__(Table)
        vars(table).update(vars(self), kept=[name for name in dict.fromkeys(names) if name in self])
        return table

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the columns in use, and no way back to the user's frame."""
        table = Table(pd.DataFrame({name: self.column(name).array for name in self.kept}, self.index))
        return vars(table) | {"source": None, "kept": self.kept, "incomplete": self.incomplete and self.as_given()}

    def as_it_is_now(self) -> "Table":
        """The user's frame again, if it still has these rows and the columns in use."""
        if self.source is None or self.incomplete is not None:
            return self
        table = Table(self.source).keeping(self.kept)
        if changes := table.changes_from(self):
            raise PsformulaError(
                "The data have changed since this design was fitted.",
                f"{changes}.",
                "Call propensity() again, and check the new design's balance.",
            )
        return table

    def changes_from(self, earlier: "Table") -> str | None:
        """How the rows, or the columns in use, differ from an `earlier` table's, if they do."""
        if not self.index.equals(earlier.index):
            if len(self.index) == len(earlier.index):
                return "The rows are in another order, or have other labels"
            return f"There were {len(earlier.index):,} rows, and there are now {len(self.index):,}"

        def differs(name: str) -> bool:
            if name not in self:
                return True
            now, before = self.column(name), earlier.column(name)
            return not (now.equals(before) or clean(now, name).equals(clean(before, name)))

        changed = [name for name in earlier.kept if differs(name)]
        return f"The values of {listing(changed)} have changed" if changed else None

    def unknown(self, name: str) -> PsformulaError:
        """The error for a name that is no column, with the likely cause."""
        return PsformulaError(
            f"There is no column {name!r} in the data.",
            f"Its columns are {listing(self.labels, 12) or 'none'}.",
            self._cause(name) or suggestion(name, self.names) + "Put names with spaces or symbols in `backticks`.",
        )

    def _cause(self, name: str) -> str | None:
        if self.source is None:
            return "A pickle holds only the columns that were in use: pass the data again."
        if (stata := re.fullmatch(r"(i(?:b\w*)?|b\d+|c)\.(.+)", name)) and stata[2] in self:
            return f"For Stata's {name}, write {stata[2] if stata[1] == 'c' else f'factor({stata[2]})'}."
        if name in self.index.names:
            return f"{name!r} is the frame's index: call data.reset_index() first."
        if any(label.startswith("sep=") for label in self.labels):
            return "The file starts with a 'sep=' line: read it with skiprows=1 and that separator."
        for separator in ";\t|, ":
            if any(name in label.replace('"', "").split(separator) for label in self.labels):
                if separator == " " and len(self.labels) > 1:
                    break
                return f"The file seems to be separated by {separator!r}: read it with sep={separator!r}."
        first_rows = (self._at(k).head(20) for k in range(min(len(self.labels), 200)))
        in_rows = any(name == str(value).strip() for column in first_rows for value in column)
        if in_rows or len(self.labels) == 1 or sum(c.startswith("Unnamed: ") for c in self.labels) > 1:
            return "The header seems to stand lower, under a title: read the file with skiprows= or header=."
        if self.labels and all(label.lstrip("-").replace(".", "").isdigit() for label in self.labels):
            return "The file seems to have no header: read it with header=None and names=[...]."
        return None
