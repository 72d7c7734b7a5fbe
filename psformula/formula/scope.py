"""What the names in a formula stand for: columns, R's functions, or the caller's own objects."""

import builtins
import sys
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import reduce
from types import MappingProxyType
from typing import Any

import numpy as np
import pandas as pd

from psformula.errors import PsformulaError, counted, suggestion
from psformula.formula.functions import CONSTANTS, FUNCTIONS
from psformula.formula.table import Table

EXPOSURE, SCORE = "_exposure", "_score"


_LENT: ContextVar[Mapping[str, Any]] = ContextVar("lent names", default=MappingProxyType({}))


def caller_names() -> Mapping[str, Any]:
    """The variables of the script that called the public function that calls this; never the package's own."""
    frame = sys._getframe(2)
    if frame.f_globals.get("__name__", "").startswith("psformula."):
        return _LENT.get()
    return ChainMap(frame.f_locals, frame.f_globals)


@contextmanager
def lending(names: Mapping[str, Any]) -> Iterator[None]:
    """Let public functions that the package calls for a script see that script's variables."""
    token = _LENT.set(names)
    try:
        yield
    finally:
        _LENT.reset(token)


class Scope:
    """Gives each name a safe alias, so that no column name is ever evaluated or can hide another name."""

    def __init__(self, table: Table, caller: Mapping[str, Any]) -> None:
        self.table = table
        self.caller = caller
        self.borrowed: dict[str, Any] = {}
        self.names: dict[str, str] = {}
        self.vectors: dict[str, pd.Series] = {}
        self.objects: dict[str, Any] = {}
        self.builtin: dict[str, str] = {}
        self._aliases: dict[tuple[str, bool], str] = {}

    def column_alias(self, name: str) -> str:
        alias = f"_column{self.table.position(name)}"
        self.names[alias] = name.strip()
        return alias

    def vector_alias(self, name: str, vector: Any) -> str:
        """Adopt an outside vector as a column."""
        rows = len(self.table.index)
        if np.ndim(vector) != 1 or len(vector) != rows:
            raise PsformulaError(
                f"{name!r} does not have one value for each row of the data.",
                f"Its shape is {np.shape(vector)}, and the data has {counted(rows)}.",
                "Give a column name, or a vector as long as the data.",
            )
        if isinstance(vector, pd.Series) and not vector.index.equals(self.table.index):
            if not (vector.index.is_unique and self.table.index.isin(vector.index).all()):
                raise PsformulaError(
                    f"{name!r} cannot be lined up with the data.",
                    "It is a Series with another index.",
                    "Make it a column of the data, or pass its .to_numpy() to match by position.",
                )
            vector = vector.reindex(self.table.index)
        alias = f"_vector{len(self.vectors)}"
        self.names[alias], self.vectors[alias] = name, pd.Series(vector)
        return alias

    def raw(self, alias: str) -> pd.Series:
        if alias in self.vectors:
            return self.vectors[alias]
        return self.table.column(int(alias.removeprefix("_column")))

    def resolve(self, name: str, called: bool = False, bare: bool = False) -> str:
        """Python code for a possibly dotted name. A `bare` name is a whole term, so it must be data."""
        if not called and name in self.table:
            return self.column_alias(name)
        head, *attributes = name.split(".")
        is_method = attributes and attributes[0].isidentifier() and hasattr(pd.Series, attributes[0])
        if (is_method or attributes[:1] == ["str"]) and head in self.table and name not in FUNCTIONS and not bare:
            return ".".join([self.column_alias(head), *attributes])
        if (name, called) not in self._aliases:
            self._aliases[name, called] = self._outside_alias(name, called)
        if bare and self._aliases[name, called] not in self.names:
            raise self.table.unknown(name)
        return self._aliases[name, called]

    def _outside_alias(self, name: str, called: bool) -> str:
        alias = f"_object{len(self._aliases)}"
        head, *attributes = name.split(".")
        own = self.caller.get(name)
        # A function that the script defines wins, as in R; one that it imports, like math.log, does not.
        defined_here = callable(own) and getattr(own, "__module__", None) == self.caller.get("__name__")
        if called and name in FUNCTIONS and not (defined_here and own is not None):
            self.builtin[alias] = name
            return alias
        for source in (self.caller, CONSTANTS, FUNCTIONS, vars(builtins) if called else {}):
            try:
                value = source[name] if name in source else reduce(getattr, attributes, source[head])
            except (KeyError, AttributeError):
                continue
            if called and not callable(value):
                continue
            if source is self.caller:
                self.borrowed |= {name: value, "__name__": source.get("__name__")}
            if isinstance(value, np.ndarray | pd.Series | pd.Categorical | list):
                if getattr(value, "ndim", 1) == 1 and len(value) == len(self.table.index):
                    return self.vector_alias(name, value)
            elif not called and not attributes and callable(value) and not isinstance(value, type):
                break
            self.objects[alias] = value
            return alias
        if not called:
            raise self.table.unknown(name)
        raise PsformulaError(
            f"The formula calls an unknown function, {name}().",
            "It is neither one of the formula functions nor defined in the calling script.",
            suggestion(name, FUNCTIONS) + "Define it, or compute the column beforehand.",
        )

    def value(self, alias: str) -> Any:
        return FUNCTIONS[self.builtin[alias]] if alias in self.builtin else self.objects[alias]
