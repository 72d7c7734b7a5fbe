"""What the names in a formula stand for: columns, R's functions, or the caller's own objects."""

import builtins
import copy
import inspect
import sys
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial, reduce
from types import FrameType, MappingProxyType
from typing import Any

import numpy as np
import pandas as pd

from psformula.data.table import Table
from psformula.errors import PsformulaError, counted, label_of, suggestion
from psformula.formula.closures import call_with, variables_read_by
from psformula.formula.functions import CONSTANTS, FUNCTIONS
from psformula.formula.tree import Call, Constant, Input, Method, Node
from psformula.notes import Note

Options = tuple[tuple[str, Node], ...]
_LENT: ContextVar[Mapping[str, Any]] = ContextVar("lent names", default=MappingProxyType({}))
_INSTEAD = {
    **dict.fromkeys(("s", "te", "lo", "pspline"), "For a smooth term write ns(x, 4)."),
    **dict.fromkeys(("case_when", "if_else", "coalesce", "replace", "recode"), "Write it with ifelse()."),
    **dict.fromkeys(("findInterval", "ntile", "cut2"), "Write it with cut() and quantile()."),
    "cluster": 'Pass cluster="column" beside the formulas.',
    "strata": 'For a separate analysis of each group pass by="column"; to adjust for it write factor(column). '
    'A bare formula, such as censoring="~ treat", has a baseline for each arm.',
    "weights": 'Pass weights="column" beside the formulas.',
    "between": "Write I(x >= low & x <= high).",
}


def caller_names() -> Mapping[str, Any]:
    """The variables of the script that called the public function that calls this; never the package's own."""
    frame = sys._getframe(2)
    if frame.f_globals.get("__name__", "").startswith("psformula."):
        return _LENT.get()
    return ChainMap(*(enclosing.f_locals for enclosing in _enclosing(frame)), frame.f_globals)


def _enclosing(frame: FrameType) -> Iterator[FrameType]:
    """`frame`, and the running functions in whose text its comprehension, lambda or inner function stands."""
    yield frame
    code, outer = frame.f_code, frame.f_back
    while outer is not None and (code.co_flags & inspect.CO_NESTED or code.co_name.startswith("<")):
        if any(constant is code for constant in outer.f_code.co_consts):
            yield outer
            code = outer.f_code
        outer = outer.f_back


@contextmanager
def lending(names: Mapping[str, Any]) -> Iterator[None]:
    """Let public functions that the package calls for a script see that script's variables."""
    token = _LENT.set(names)
    try:
        yield
    finally:
        _LENT.reset(token)


def method_call(owner: Node, path: str, arguments: tuple[Node, ...], options: Options) -> Call:
    """pandas' ``where`` and ``mask`` are read as ``ifelse``, which knows what a gap in the test means."""
    if path in ("where", "mask") and len(arguments) in (1, 2) and not options:
        test, other = (*arguments, Constant(np.nan))[:2]
        return Call("ifelse", (test, owner, other) if path == "where" else (test, other, owner))
    return Call(f".{path}", (owner, *arguments), options, Method(path))


class Scope:
    """Resolves names while formulas are parsed, and keeps a copy of whatever it `borrowed` from the script.

    `kept` is what a design borrowed. It stands in for a name that the script no longer has.
    """

    def __init__(self, table: Table, caller: Mapping[str, Any], kept: Mapping[str, Any] | None = None) -> None:
        self.table, self._kept = table, dict(kept or {})
        self.caller: Mapping[str, Any] = ChainMap(caller, self._kept) if kept else caller  # type: ignore[arg-type]
        #: The names whose values in the script are no longer those that the design kept.
        self._changed = {name for name, old in self._kept.items() if not _is_same(old, self.caller[name])}
        self._reads_the_design = False
        self.borrowed: dict[str, Any] = {}
        #: Outside vectors that serve as columns, by name.
        self.vectors: dict[str, pd.Series] = {}
        #: The columns that `vectors` were computed from.
        self.computed_from: list[str] = []
        #: The columns whose gaps have been filled in, as they were.
        self.unfilled: dict[str, Any] = {}
        self.notes: list[Note] = []

    @contextmanager
    def as_the_design_saw_it(self) -> Iterator[None]:
        """Read a design's own formula with the values that the script's variables had when it was fitted."""
        now = self.caller, self._changed
        self.caller, self._changed = ChainMap(self._kept, self.caller), set()  # type: ignore[arg-type]
        self._reads_the_design = True
        try:
            yield
        finally:
            (self.caller, self._changed), self._reads_the_design = now, False

    def _name_for(self, name: str) -> str:
        """Terms are told apart by their names, so a variable's new value needs another name than the design's."""
        return f"{name} (now)" if name in self._changed else name

    def column(self, name: str) -> Input:
        return Input(self.table.name_of(name))

    def raw(self, name: str) -> pd.Series:
        return self.vectors[name] if name in self.vectors else self.table.column(name)

    def adopt(self, name: str, vector: Any) -> str:
        """Take an outside vector as a column, and give the name that it goes by."""
        index = self.table.index
        if np.ndim(vector) != 1 or len(vector) != len(index):
            raise PsformulaError(
                f"{name!r} does not have one value for each row of the data.",
                f"Its shape is {np.shape(vector)}, and the data has {counted(len(index))}.",
                "Give a column name, or a vector as long as the data.",
            )
        if isinstance(vector, pd.Series) and not vector.index.equals(index):
            if not (vector.index.is_unique and index.isin(vector.index).all()):
                raise PsformulaError(
                    f"{name!r} cannot be lined up with the data.",
                    "It is a Series with another index.",
                    "Make it a column of the data, or pass its .to_numpy() to match by position.",
                )
            vector = vector.reindex(index)
        while name in self.table:
            name += " (supplied)"
        self.vectors[name] = pd.Series(vector)
        return name

    def value(self, name: str) -> Node:
        """A possibly dotted name that is not called."""
        if name in self.table:
            return self.column(name)
        if owner := self._owner(name):
            return Call(".", (owner, Constant(name.partition(".")[2])))
        for source in (self.caller, CONSTANTS, FUNCTIONS):
            found = _looked_up(name, source)
            if not found or (callable(found[0]) and "." not in name and not isinstance(found[0], type)):
                continue
            return self._borrow(name, found[0]) if source is self.caller else _constant(name, found[0])
        raise self.table.unknown(name)

    def call(self, name: str, arguments: tuple[Node, ...], options: Options) -> Call:
        if owner := self._owner(name):
            return method_call(owner, name.partition(".")[2], arguments, options)
        own = self.caller.get(name)
        # A function that the script defines wins, as in R; one that it imports, like math.log, does not.
        defined_here = callable(own) and getattr(own, "__module__", "") == self.caller.get("__name__")
        if name in FUNCTIONS and not defined_here:
            return Call(name, arguments, options)
        for source in (self.caller, FUNCTIONS, vars(builtins)):
            if (found := _looked_up(name, source)) and callable(function := found[0]):
                if source is self.caller:
                    function = self._borrow_function(name, function)
                if function is np.where and len(arguments) == 3:
                    return Call("ifelse", arguments)
                return Call(self._name_for(name), arguments, options, function)
        raise PsformulaError(
            f"The formula calls an unknown function, {name}().",
            "It is neither one of the formula functions nor defined in the calling script.",
            _INSTEAD.get(name) or suggestion(name, FUNCTIONS) + "Define it, or compute the column beforehand.",
        )

    def _borrow_function(self, name: str, function: Any) -> Any:
        """A function of the script may read the script's variables. A design's keeps the values that they had."""
        now, kept = variables_read_by(function), self._kept.get(f"{name}()")
        has_changed = kept is not None and function is self._kept[name] and not _is_same(kept, now)
        read = kept if has_changed and self._reads_the_design else now
        self.borrowed = {name: function, f"{name}()": read, "__name__": self.caller.get("__name__")} | self.borrowed
        if has_changed and not self._reads_the_design:
            self._changed.add(name)
        return function if read is now else partial(call_with, function, read or {})

    def _owner(self, name: str) -> Input | None:
        """The column in a name such as ``x.clip`` or ``g.str.len``."""
        head, first = (*name.split("."), "")[:2]
        is_pandas = first == "str" or (first.isidentifier() and hasattr(pd.Series, first))
        return self.column(head) if is_pandas and head in self.table and name not in FUNCTIONS else None

    def _borrow(self, name: str, value: Any) -> Node:
        if isinstance(value, pd.DataFrame):
            raise PsformulaError(
                f"The formula reads the frame {name}.",
                "Its rows need not be those of the data.",
                "Write the column's name alone: formulas look in the data first.",
            )
        is_vector = isinstance(value, np.ndarray | pd.Series | pd.Categorical | list)
        value = copy.deepcopy(value) if is_vector or isinstance(value, dict) else value
        self.borrowed.setdefault(name, value)
        if is_vector and getattr(value, "ndim", 1) == 1 and len(value) == len(self.table.index):
            how = "index" if isinstance(value, pd.Series) else "position"
            text = f"{name} is not a column of the data. It is from your script, matched to the rows by {how}."
            self.notes.append(Note("data", text, warn=True))
            return Input(self.adopt(self._name_for(name), value))
        if np.isscalar(value):
            since = " The design keeps the value that it had." * (name in self._changed)
            self.notes.append(Note("data", f"{name} is {label_of(value)}, from your script.{since}"))
        return _constant(self._name_for(name), value)


def _is_same(old: Any, new: Any) -> bool:
    if old is new or type(old) is not type(new):
        return old is new
    if isinstance(old, pd.Series | pd.Categorical):
        return old.equals(new)
    return (
        repr(old) == repr(new) if np.isscalar(old) or isinstance(old, dict | list | tuple) else np.array_equal(old, new)
    )


def _constant(name: str, value: Any) -> Constant:
    return Constant(value, None if np.isscalar(value) else name)


def _looked_up(name: str, source: Mapping[str, Any]) -> list[Any]:
    """The value of a possibly dotted name, in a list that is empty if there is none."""
    head, *attributes = name.split(".")
    try:
        return [source[name] if name in source else reduce(getattr, attributes, source[head])]
    except (KeyError, AttributeError):
        return []
