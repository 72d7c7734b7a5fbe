"""The remarks that stand under a table."""

import warnings
from collections.abc import Iterable
from typing import Literal, NamedTuple

from psformula.errors import PsformulaWarning

Code = Literal[
    "data",  # How the formulas and columns were read.
    "rows",  # Which rows were kept.
    "dropped",
    "strata",  # How many could be made.
    "widened",
    "refit",  # A design that could not be used as it was.
    "trimming",
    "model",
    "separation",
    "overlap",
    "balance",
    "estimand",  # What a row estimates, or assumes.
    "method",  # How a row was made.
    "interval",
    "mark",  # Why a row cannot be trusted.
    "unused",  # Something given that a row has no use for.
    "failure",
]


class Note(NamedTuple):
    """Code goes by the `code`; the `text` is for the reader alone. `warn` also raises it as a warning."""

    code: Code
    text: str
    warn: bool = False

    def __str__(self) -> str:
        return f"{'Warning' if self.warn else 'Note'}: {self.text}"


def warn_of(notes: Iterable[Note]) -> None:
    """Raise each warning once, at the line that called the public function that calls this."""
    for text in dict.fromkeys(note.text for note in notes if note.warn):
        warnings.warn(text, PsformulaWarning, stacklevel=3)
