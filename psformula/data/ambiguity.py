"""Columns that could be read in two ways are refused with the likely cause."""

import re

import numpy as np

from psformula.data.cleaning import Values
from psformula.errors import PsformulaError, counted, listing
from psformula.notes import Note

MOST_CODES = 10
_CURRENCY = r"(?:[$€£¥]|USD|EUR|GBP)?"
_NUMBER = re.compile(
    rf"['(]?[-+−]? ?{_CURRENCY} ?[-+−]?(?:\d[\d,.'’ ]*|[.,]\d+)(?:[eE][-+]?\d+)? ?(?:%|{_CURRENCY})[-)]?"
)
_NUMBER_WITH_UNIT = re.compile(r"-?\d[\d,.]* ?([^\W\d]+)\.?")
_MONTH = r"(?:j[aä]n|f[eé][bv]|m[aä][ryi]|a[pvb]r|ju[nli]|a[uog]|se[pt]|o[ckut]t|nov|d[eéi][cz]|ene)[^\W\d]*\.?"
_DAY, _YEAR = r"\d{1,2}(?:st|nd|rd|th|\.)?(?: of| de)?", r"(?:de )?'?\d{2}(?:\d{2})?"
_DATE_FORMS = (
    rf"\d{{1,4}}[-/. ](?:\d{{1,2}}|{_MONTH})[-/. ]\d{{1,4}}",
    rf"(?:{_DAY}[-/ ]?)?{_MONTH},?[-/ ]?{_YEAR}",
    rf"{_MONTH}[-/ ]?{_DAY},?[-/ ]{_YEAR}",
    r"(?:19|20)\d\d(?:[-/m](?:0?[1-9]|1[0-2])|[- ]?q[1-4]|-?w\d\d?)|(?:0?[1-9]|1[0-2])[-/](?:19|20)\d\d",
    r"\d\d?:\d\d(?::\d\d)?",
)
_DATE = re.compile(rf"(?:[^\W\d]+\.?,? )?(?:{'|'.join(_DATE_FORMS)})(?:[ T:,].*)?", re.IGNORECASE)
_GAP = re.compile(r"\.[a-z]?|[-–—?]+|n[/.]?a\.?|nan|null|<na>|#[a-z/0]+[!?]?", re.IGNORECASE)
_GAP_AMONG_NUMBERS = re.compile(r"missing|unknown|none|refused|n[/.]?d\.?|x|\*+", re.IGNORECASE)
_IDENTIFIER = re.compile(
    r"(?i:(?:.*[_. ])?(?:id|index|seqn|key|n[or]|num|number|subject|patient)|unnamed: \d+)|.*[a-z](?:ID|Id)"
)


def check_text(values: Values, name: str) -> list[Note]:
    """Refuse text that is probably damaged numbers, dates, gaps or labels."""
    if values.kind != "text" or not values.levels:
        return []
    levels = values.levels
    meant = f"If the labels are meant, write factor({_quoted(name)}) or make the column a Categorical."
    sampled = levels[:: max(1, len(levels) // 2000)]
    if len(levels) > MOST_CODES and np.mean([bool(_DATE.fullmatch(level)) for level in sampled]) > 0.8:
        raise PsformulaError(
            f"The column {name!r} holds dates as text.",
            f"Found {listing(levels)}.",
            f"Convert it with pd.to_datetime and its format. {meant}",
        )
    if any(_NUMBER.fullmatch(level) or _NUMBER_WITH_UNIT.fullmatch(level) for level in sampled):
        if len(levels) <= MOST_CODES and all(re.fullmatch(r"-?\d+", level) for level in levels):
            text = f"{name!r} holds whole numbers as text ({listing(levels)}) and is read as categories."
            return [Note("data", text, warn=True)] if len(levels) > 2 else []
        _check_numbers(values, levels, name, meant)
    check_labels(values, name, meant)
    return []


def check_labels(
    values: Values, name: str, meant: str = "If the labels are meant, make the column a Categorical."
) -> None:
    """Refuse labels that are probably gaps, or one label in two spellings."""
    if values.kind != "text":
        return
    levels = [level for level in values.levels or () if isinstance(level, str)]
    if gaps := [level for level in levels if _GAP.fullmatch(level)]:
        raise PsformulaError(
            f"The column {name!r} seems to mark missing values with text.",
            f"Found {listing(gaps)}.",
            f"Read the file with na_values={gaps!r}. {meant}",
        )
    spellings: dict[str, list[str]] = {}
    for level in levels:
        spellings.setdefault(level.casefold(), []).append(level)
    if clashes := [level for group in spellings.values() if len(group) > 1 for level in group]:
        raise PsformulaError(
            f"The column {name!r} has labels that differ only in letter case.",
            f"Found {listing(clashes)}.",
            f"Make them one with data[{name!r}].str.lower(). {meant}",
        )


def _check_numbers(values: Values, levels: tuple[str, ...], name: str, meant: str) -> None:
    numeric = np.array([bool(_NUMBER.fullmatch(level)) for level in levels])
    others = [level for level, is_number in zip(levels, numeric, strict=True) if not is_number]
    share = numeric[values.data[values.data >= 0]].mean()
    units = {match and match[1] for match in map(_NUMBER_WITH_UNIT.fullmatch, others)}
    one_unit = len(others) > MOST_CODES and len(units) == 1 and None not in units
    only_gaps = all(_GAP.fullmatch(level) or _GAP_AMONG_NUMBERS.fullmatch(level) for level in others)
    top_coded = len(levels) <= MOST_CODES and all(re.search(r"\d.*[+ ]|[<>≤≥]", level) for level in others)
    mostly = share > (0.5 if numeric.sum() > MOST_CODES else 0.9) and not top_coded
    if name in others and mostly:
        raise PsformulaError(
            f"The column {name!r} holds its own name among its numbers.",
            "The header seems to be repeated among the rows, as when files are joined.",
            "Remove those lines and read the file again.",
        )
    if only_gaps or one_unit or mostly:
        decorated = [level for level in levels[:5000] if not re.fullmatch(r"-?\d*\.?\d+", level)]
        raise PsformulaError(
            f"The column {name!r} holds numbers as text.",
            f"Found {listing(others or decorated or levels)}.",
            "Read the file with na_values=, decimal= or thousands=, or remove symbols and stray rows "
            f"and use pd.to_numeric. {meant}",
        )


def check_covariate(values: Values, name: str) -> None:
    """Refuse a covariate that names the rows instead of describing them, or is too long to be a quantity."""
    rows = len(values.data)
    if values.kind == "long":
        raise PsformulaError(
            f"The column {name!r} holds whole numbers too long to compute with.",
            f"Found {listing(values.levels or ())}.",
            f"If they are labels, write factor({_quoted(name)}). If they are a quantity, subtract the smallest first.",
        )
    if rows < 20 or values.kind in ("category", "ordered", "logical"):
        return
    if values.levels is not None:
        distinct = int(np.count_nonzero(np.bincount(values.data)))
        suspect, meant = distinct > rows / 2, f"factor({_quoted(name)})"
        examples = [values.levels[code] for code in values.data[:3]]
    else:
        head = values.data[:50]
        if (head != np.round(head)).any() or len(set(head)) < len(head):
            return
        distinct = len(np.unique(values.data))
        named = _IDENTIFIER.fullmatch(name) is not None
        suspect = distinct == rows and (named or float(np.ptp(values.data)) == rows - 1)
        meant, examples = f"I({_quoted(name)})", list(head[:3])
    if suspect:
        raise PsformulaError(
            f"The column {name!r} looks like an identifier, not a covariate.",
            f"It has {distinct:,} distinct values in {counted(rows)}, such as {listing(examples)}.",
            f"Leave it out (after a dot: . - {_quoted(name)}). If it is meant, write {meant}.",
        )


def _quoted(name: str) -> str:
    return name if name.replace(".", "_").isidentifier() else f"`{name}`"
