"""The columns of an imputation model: every term of the analysis, computed from the values that are now filled in."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from psformula.formula.columns import Encoder, Part
from psformula.formula.variables import Variable

#: For each incomplete column, the row whose value each of some rows now has.
Donors = Mapping[str, np.ndarray]


class Predictor(NamedTuple):
    """A product of `parts` of the formulas' variables or, for anything else, some complete `values`."""

    parts: tuple[Part, ...] = ()
    values: np.ndarray | None = None
    #: What it tells of, beside the covariates: nothing, the exposure or the outcome.
    reveals: str = ""

    @property
    def reads(self) -> set[str]:
        return {name for part in self.parts for name in part.variable.expression.columns}


def with_their_factors(products: Iterable[tuple[Part, ...]]) -> list[tuple[Part, ...]]:
    """The distinct `products`, after each of their single factors."""
    products = list(filter(None, products))
    singles = [(part,) for product in products for part in product]
    return list({tuple(sorted(map(hash, product))): product for product in (*singles, *products)}.values())


def curves_and_products(singles: Sequence[Part], room: int) -> list[tuple[Part, ...]]:
    """Up to `room` squares, products of pairs and cubes, in that order: a stand-in for what a learner could find."""
    curved = [
        part for part in singles if part.variable.levels is None and len(np.unique(part.variable.data[..., :200])) > 2
    ]
    pairs = [(a, b) for a, b in combinations(singles, 2) if a.variable is not b.variable]
    found: list[tuple[Part, ...]] = []
    for kind in ([(part, part) for part in curved], pairs, [(part,) * 3 for part in curved]):
        found += kind if len(found) + len(kind) <= room else []
    return found


class Predictors:
    """Their `encoder` holds the data in its own order, with some first value in place of every missing one."""

    def __init__(self, encoder: Encoder, columns: Sequence[Predictor]) -> None:
        self.encoder, self.columns = encoder, [Predictor(), *columns]
        self.reveals = np.array([column.reveals for column in self.columns])
        self.centres, self.spreads = np.zeros(len(self.columns)), np.ones(len(self.columns))
        everyone = np.arange(encoder.n)
        for place in range(1, len(self.columns)):
            values = self.at([place], everyone, {})
            self.centres[place], self.spreads[place] = values.mean(), values.std() or 1.0

    def reading(self, name: str) -> np.ndarray:
        """Which of them are computed from that column."""
        return np.array([name in column.reads for column in self.columns])

    def is_linear_in(self, name: str) -> bool:
        """Whether that column enters only as itself: as a number or as a factor, and in no product."""
        own = [column.parts for column in self.columns if name in column.reads]
        return all(len(parts) == 1 and parts[0].variable.expression.unwrapped.column for parts in own)

    def at(self, places: Sequence[int], rows: np.ndarray, donors: Donors) -> np.ndarray:
        """Some of them, standardised, of shape (places, rows). The `donors` are those of these `rows`."""
        evaluated: dict[Variable, np.ndarray] = {}
        found = np.ones((len(places), len(rows)))
        for values, place in zip(found, places, strict=True):
            column = self.columns[place]
            if column.values is not None:
                values *= column.values[rows]
            for variable, number in column.parts:
                if variable not in evaluated:
                    evaluated[variable] = self._variable_at(variable, rows, donors)
                values *= variable.column(evaluated[variable], number)
            values -= self.centres[place]
            values /= self.spreads[place]
        return found

    def _variable_at(self, variable: Variable, rows: np.ndarray, donors: Donors) -> np.ndarray:
        """A function of one column has the value that it has in the donor's row. Others are computed again."""
        names = variable.expression.inputs
        if len(names) == 1 or donors.keys().isdisjoint(names):
            return variable.data[..., donors.get(names[0], rows)]
        inputs = {name: self.encoder.inputs[name].take(donors.get(name, rows)) for name in names}
        return variable.at(inputs, strict=False)
