"""Telling one row for each person, with delayed entry, from a row for each person and period."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pandas as pd

from psformula.data.cleaning import labels
from psformula.errors import PsformulaError, counted
from psformula.study.rows import Rows

#: Fewer rows than this could start where others stop by chance alone.
FEWEST_LINKS = 5


def require_one_row_each(start: np.ndarray, stop: np.ndarray, censored: np.ndarray, rows: Rows) -> None:
    """Refuse rows that carry on from one another, as those of one person's periods do."""
    times, places = np.unique(np.concatenate([start, stop]), return_inverse=True)
    starts, stops = np.split(places, 2)
    if np.isin(starts, stops).sum() < FEWEST_LINKS or _clusters_are_rows(rows):
        return
    linked = ((name, _links_within(people, starts, stops, len(times))) for name, people in _identifiers(rows))
    name, links = next(((name, links) for name, links in linked if links), (None, 0))
    if links := links or _links_without_names(starts, stops, censored, len(times)):
        raise PsformulaError(
            "The data have several rows for each person, and Surv(start, stop, status) needs one.",
            f"{counted(links)} start where another row{f' with the same {name}' * bool(name)} stops, so these are "
            "periods of follow-up, and not delayed entries.",
            "Keep one row for each person: the first start, with the exposure and covariates of that time, and the "
            "last stop, with its status. An exposure that changes during follow-up is not supported."
            + " If each row is another person, pass cluster= a column that numbers them."
            * (name is None),
        )


def _clusters_are_rows(rows: Rows) -> bool:
    """Whether the user has said that every row is an independent unit."""
    return "cluster" in rows.roles and len(rows.groups[rows.roles["cluster"]].levels or ()) == len(rows)


def _identifiers(rows: Rows) -> Iterator[tuple[str, np.ndarray]]:
    """Each column that could name people, used in the analysis or not, as codes; then the frame's index."""
    table = rows.table
    for name in dict.fromkeys([*filter(None, [rows.roles.get("cluster")]), *table.names]):
        with suppress(PsformulaError):
            column = table.column(name).iloc[rows.positions]
            if column.dtype.kind != "f" or (column.head(100).dropna() % 1 == 0).all():
                yield name, labels(column, name).data
    yield "index", pd.factorize(table.index.get_level_values(0)[rows.positions])[0]


def _links_within(people: np.ndarray, starts: np.ndarray, stops: np.ndarray, times: int) -> int:
    """How many rows start where another of the same person stops, if most of a person's rows do; or else 0."""
    count = int(people.max()) + 1
    later_rows = len(people) - count
    if later_rows < FEWEST_LINKS or count * times < len(people) or count < FEWEST_LINKS:
        return 0
    began, ended = pd.Index(people * times + starts), people * times + stops
    if len(began) - began.nunique() > 0.05 * later_rows:  # One person cannot start twice at one time.
        return 0
    links = int(began.isin(ended).sum())
    return links if links >= max(later_rows / 2, FEWEST_LINKS) else 0


def _links_without_names(starts: np.ndarray, stops: np.ndarray, censored: np.ndarray, times: int) -> int:
    """How many rows start where a censored one stops, if that is no coincidence of coarse times; or else 0.

    Periods on a shared grid never span another's start. At a person's own cut point, as many rows start as stop.
    """
    starting, stopping = np.bincount(starts, minlength=times), np.bincount(stops[censored], minlength=times)
    cuts = np.flatnonzero(starting)[1:]
    links = int(np.minimum(starting, stopping)[cuts].sum())
    spans_a_cut = np.searchsorted(cuts, stops, "left") > np.searchsorted(cuts, starts, "right")
    on_a_grid = not spans_a_cut.any() and links >= starting[cuts].sum() / 2
    at_own_cuts = (starting[cuts] == stopping[cuts]).sum() >= max(0.8 * len(cuts), FEWEST_LINKS)
    return links if links >= FEWEST_LINKS and (on_a_grid or at_own_cuts) else 0
