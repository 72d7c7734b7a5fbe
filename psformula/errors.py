"""The package's one error and one warning, and the wording of refusals."""

import difflib
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np


class PsformulaError(ValueError):
    """Bad input. Its lines give the problem, what was found and the remedy."""

    def __str__(self) -> str:
        return "\n".join(self.args)


class PsformulaWarning(UserWarning):
    """Something that may change how a result is read. It also stands in the printed table."""


def label_of(value: Any) -> str:
    """A data value as text, with whole numbers written as ``1``, never ``1.0``."""
    if isinstance(value, float | np.floating):
        return f"{value:z.0f}" if 1e15 <= abs(float(value)) < 2**63 else f"{value:z.15g}"
    return str(value)


def listing(values: Iterable[Any], most: int = 6, quote: bool = True) -> str:
    """The first few of `values`, for a message."""
    items = list(values)
    shown = [repr(str(v)) if quote and isinstance(v, str) else label_of(v) for v in items[:most]]
    shown = [text if len(text) <= 60 else text[:57] + "..." for text in shown]
    return ", ".join(shown) + (f" and {len(items) - most:,} more" if len(items) > most else "")


def counted(count: int, noun: str = "row") -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of the `known` names, or nothing."""
    by_case = {candidate.casefold(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.casefold(), by_case, n=1)
    return f"Did you mean {by_case[nearest[0]]!r}? " if nearest else ""


def require(holds: bool, option: str, value: Any, wanted: str) -> None:
    """Refuse an option's value unless `holds`."""
    if not holds:
        found = " ".join(repr(value).splitlines())
        raise PsformulaError(f"The value of `{option}` cannot be used.", f"Found {found:.100}.", f"Give {wanted}.")


def require_choice(option: str, value: Any, choices: Sequence[str]) -> None:
    require(isinstance(value, str) and value in choices, option, value, f"one of {listing(choices, 30)}")


def is_number(value: Any) -> bool:
    """Whether it is finite and real. Python counts True, and numpy a duration, as whole numbers: here they are not."""
    return isinstance(value, Real) and not isinstance(value, bool | np.timedelta64) and bool(np.isfinite(float(value)))


def require_whole(option: str, value: Any, least: int) -> None:
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    require(whole and value >= least, option, value, f"a whole number of at least {least}")


def require_positive(option: str, value: Any) -> None:
    """Refuse anything but None or a positive number."""
    require(value is None or (is_number(value) and value > 0), option, value, "a positive number")


def require_flag(option: str, value: Any) -> None:
    require(isinstance(value, bool | np.bool_), option, value, "True or False")
