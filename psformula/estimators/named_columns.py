"""The columns that an estimator's own options name, in the study's order."""

from typing import Any

import numpy as np

from psformula.data.cleaning import Values
from psformula.errors import is_number, listing, require
from psformula.study.study import Study


def column_names(option: str, given: Any) -> tuple[str, ...] | None:
    names = [given] if isinstance(given, str) else [] if given is None else given
    valid = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    require(valid, option, given, "a column name or a list of them")
    return tuple(names) or None


def _labels(study: Study, name: str) -> Values:
    return study.rows.groups[study.rows.table.name_of(name)]


def codes_of(study: Study, name: str) -> np.ndarray:
    return study.encoder.sorted(_labels(study, name).data)


def numbers_of(study: Study, name: str, option: str) -> np.ndarray:
    levels = _labels(study, name).levels or ()
    numeric = all(is_number(level) or isinstance(level, bool) for level in (levels[0], levels[-1]))
    require(
        numeric,
        option,
        name,
        f"a column of finite numbers: this one holds {listing(levels, 3)}. For labels use `exact`",
    )
    return np.array(levels, dtype=float)[codes_of(study, name)]
