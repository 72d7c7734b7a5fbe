"""What the status in ``Surv(time, status)`` says of each row: censored, the event, or a competing event."""

import re
from typing import Any

import numpy as np

from psformula.data.cleaning import Values, clean
from psformula.data.codings import find_level, natural_reference, order_was_chosen
from psformula.errors import PsformulaError, counted, label_of, listing
from psformula.formula.expression import Expression
from psformula.formula.variables import left_side, with_gaps
from psformula.notes import Note
from psformula.study.rows import Rows

CENSORED, EVENT, COMPETING = 0, 1, 2
_SAYS_CENSORED = re.compile(
    r"0|false|no|none|(?:still |assumed |presumed )?(?:alive|living)|surviv(?:ed|ing|or)|well|healthy"
    r"|(?:right[ -]|admin\w*\.? )?cens.*|no (?!cens)\w+|\w+[ -]free|end of (?:study|follow[ -]?up)",
    re.IGNORECASE,
)
#: These are censoring too, but only beside a label that settles it: a graft that is "lost" has had its event.
_SAYS_LOST = re.compile(
    r"los[ts](?:[\W_]to[\W_]f.*)?|ltfu|withdr\w+[\W_]consent|consent[\W_]withdrawn|drop(?:ped)?[\W_]?out|emigrated"
    r"|moved(?:[\W_]away)?",
    re.IGNORECASE,
)
#: A competing event with such a label may have been meant as censoring.
_MAY_SAY_CENSORED = re.compile(r"(?:alive|withdr|refus|transfer|discontinu|los[ts]).*", re.IGNORECASE)
#: Names of a column whose 1 or "yes" probably means censored. `cens` and `censor` are used both ways.
_NAMES_CENSORING = re.compile(r"(?:.*[\W_])?(?:cnsr|censored|alive|survived)(?:_\w+)?", re.IGNORECASE)
_SAYS_EVENT = re.compile(
    r"(?:died|dead|deaths?|deceased|fail(?:ed|ure)?|event|relapsed?|recurr\w+|progress\w+|uncensored)(?:\W.*)?",
    re.IGNORECASE,
)


def read_status(status: Expression, rows: Rows, event: Any) -> tuple[np.ndarray, Any, list[Note]]:
    """Each row's code (CENSORED, EVENT or COMPETING), and the status's own value for the event."""
    label, values = status.label, left_side(status, rows.columns)
    coded = values.categories()
    levels = coded.levels or ()
    cause = None if event is None else find_level(levels, event, "event", label)
    is_named_for_censoring = bool(status.column and _NAMES_CENSORING.fullmatch(label))
    if cause is None and is_named_for_censoring and not _saying(_SAYS_EVENT, levels) and len(levels) > 1:
        raise PsformulaError(
            f"The status {label} may be the wrong way round.",
            f"Its values are {listing(levels)}, and its name suggests that they say who was censored.",
            f"Name the value that is the event, as in event={levels[0]!r}.",
        )
    if is_named_for_censoring and cause is not None and label_of(levels[cause]) == "0":  # CDISC numbers the reasons.
        censored, notes = [place for place in range(len(levels)) if place != cause], list[Note]()
    elif _censoring_is_unused(status, values, levels, rows):
        censored, notes = _saying(_SAYS_LOST, levels, cause), []
    else:
        censored, notes = _censoring_levels(label, values, levels, cause)
    others = [place for place in range(len(levels)) if place not in censored]
    if not others:
        raise PsformulaError(
            "There are no events.", f"{label} is {listing(levels)} in every row used.", "Check the status's coding."
        )
    if cause is None and len(others) > 1:
        swapped = " If that is the time, write Surv(time, status)." * (len(others) > 5)
        raise PsformulaError(
            f"The status {label} has several kinds of event.",
            f"Found {listing(levels)}.",
            f"Name the one to study, as in event={levels[others[0]]!r}. The others then compete with it.{swapped}",
        )
    cause = others[0] if cause is None else cause
    if competing := [levels[place] for place in others if place != cause]:
        doubtful = bool(_saying(_MAY_SAY_CENSORED, tuple(competing)))
        text = f"{label} = {listing(competing)} competes: after it, the event cannot happen."
        notes.append(Note("data", text + " Recode any that only ends follow-up as censored." * doubtful, warn=doubtful))
    codes = np.full(len(levels), COMPETING, dtype=np.int8)
    codes[censored], codes[cause] = CENSORED, EVENT
    return codes[coded.data], levels[cause], notes


def _saying(words: re.Pattern[str], levels: tuple[Any, ...], cause: int | None = None) -> list[int]:
    """The positions of the levels whose labels are among the `words`, other than that of the `cause`."""
    return [place for place, level in enumerate(levels) if words.fullmatch(label_of(level)) and place != cause]


def _censoring_is_unused(status: Expression, values: Values, used: tuple[Any, ...], rows: Rows) -> bool:
    """Whether the column has a value for censoring that none of these rows takes, so that all had some event."""
    if _saying(_SAYS_CENSORED, used):
        return False
    if values.levels is None:
        name = status.column
        return name is not None and name in rows.table and bool((clean(rows.table.column(name), name).data == 0).any())
    first = values.levels[:1]
    first_is_unused = first != used[:1] and order_was_chosen(values) and not _saying(_SAYS_EVENT, first)
    return first_is_unused or bool(_saying(_SAYS_CENSORED, values.levels))


def _censoring_levels(
    label: str, values: Values, levels: tuple[Any, ...], cause: int | None
) -> tuple[list[int], list[Note]]:
    """The positions of the levels that mean censoring, and a note wherever their labels do not say so."""
    names, events = list(map(label_of, levels)), _saying(_SAYS_EVENT, levels)
    censored, lost = _saying(_SAYS_CENSORED, levels, cause), _saying(_SAYS_LOST, levels, cause)
    if censored or (lost and (events or cause is not None)):
        both = f"{label} = {listing(levels[place] for place in censored + lost)} are each read as censored."
        return censored + lost, [Note("data", both)] * (len(censored + lost) > 1)
    if len(levels) == 1 or len(events) == len(levels):
        return [], []
    is_as_in_r = names == ["1", "2"] and cause is None
    if len(levels) == 2 and (cause is not None or events or is_as_in_r):
        cause = 1 if is_as_in_r else events[0] if cause is None else cause
        text = f"{label} = {names[1 - cause]} is read as censored, and {names[cause]} as the event"
        return [1 - cause], [Note("data", text + ", as in R" * is_as_in_r + ".")]
    if len(levels) > 2 and values.kind in ("category", "ordered") and cause != 0 and 0 not in events:
        text = f"{label} = {names[0]} is read as censored, being its first level."
        return [0], [Note("data", text, warn=not order_was_chosen(values))]
    raise PsformulaError(
        f"The status {label} does not say which rows were censored.",
        f"Found {listing(levels)}.",
        f"Name the event, as in event={levels[-1]!r}."
        if len(levels) == 2
        else "If that is the time, write Surv(time, status). " * (len(levels) > 5)
        + "Code censoring as 0, or make it the first level of a Categorical, and name the event with event=.",
    )


def read_dropout(left: Expression, rows: Rows, censored: np.ndarray) -> tuple[np.ndarray, list[Note]]:
    """Which of the `censored` rows dropped out, by the left side of `censoring`. Other rows may lack its value."""
    values = with_gaps(left, rows.columns)
    if unknown := int((np.atleast_2d(values.gaps()).any(axis=0) & censored).sum()):
        raise PsformulaError(
            f"{left.label} must say of every censored row whether it dropped out.",
            f"It is missing in {counted(unknown, 'censored row')}.",
            "Fill those in: true for dropout, and false for the end of the study.",
        )
    if values.levels is None:
        is_yes_or_no = values.data.ndim == 1 and bool(np.isin(values.data[censored], (0, 1)).all())
        says_yes = values.data == 1
    else:
        no, is_named = natural_reference(values)
        is_yes_or_no, says_yes = is_named and len(values.levels) <= 2, (values.data != no) & ~values.gaps()
    if not is_yes_or_no or not (says_yes & censored).any():
        raise PsformulaError(
            "The left side of `censoring` must pick out the censored rows that dropped out.",
            f"{left.label} is true in no censored row." if is_yes_or_no else f"{left.label} is not true or false.",
            "Give a column of 0 and 1, or a comparison, as in \"I(reason == 'moved') ~ treat + age\".",
        )
    text = (
        f"{left.label} is also true in {counted(int((says_yes & ~censored).sum()))} with an event, which still counts."
    )
    return says_yes & censored, [Note("data", text)] * bool((says_yes & ~censored).any())
