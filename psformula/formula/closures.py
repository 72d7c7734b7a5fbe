"""The script's variables that one of its functions reads, and calling it with the values that they once had."""

import copy
import inspect
from collections.abc import Mapping
from contextlib import suppress
from types import CellType, FunctionType
from typing import Any


def variables_read_by(function: Any) -> dict[str, Any]:
    """Copies of the numbers, texts and lists that it reads from outside itself."""
    with suppress(TypeError, ValueError):  # It is not written in Python, or reads a variable that is not yet set.
        outside = inspect.getclosurevars(function)
        read = {**outside.globals, **outside.nonlocals} if isinstance(function, FunctionType) else {}
        return {name: copy.copy(v) for name, v in read.items() if isinstance(v, int | float | str | list | tuple)}
    return {}


def call_with(function: FunctionType, variables: Mapping[str, Any], /, *arguments: Any, **options: Any) -> Any:
    """Call it as if its outside `variables` had these values. The script's own are left as they are."""
    enclosed = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    cells = tuple(CellType(variables[name]) if name in variables else cell for name, cell in enclosed)
    as_it_was = FunctionType(
        function.__code__, {**function.__globals__, **variables}, None, function.__defaults__, cells
    )
    as_it_was.__kwdefaults__ = function.__kwdefaults__
    return as_it_was(*arguments, **options)
