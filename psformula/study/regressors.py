"""A model's columns as linear operators, at the observed exposure and at any other."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from operator import add
from typing import Any

import numpy as np

from psformula import limits
from psformula.data.cleaning import require_finite
from psformula.errors import PsformulaError, counted, label_of, listing
from psformula.formula.columns import Column, Encoder, Part
from psformula.notes import Note
from psformula.numerics.autodiff import Traced
from psformula.numerics.basis import Basis, Block
from psformula.numerics.operators import Design, Operator, Sum, whiten
from psformula.numerics.wide import WideDesign, dense, lengths, scaled, whiten_by_category
from psformula.study.exposure import Exposure, Point, Setting, Shift

# A basis column: a product of parts, with the exposure set to a level if those parts read it.
_Key = tuple[frozenset[Part], int | None]
_CONSTANT: _Key = (frozenset(), None)
#: From so many on, a factor is kept as its codes.
MANY_INDICATORS = 16


class Bases:
    """The bases made so far for one study. Models with much the same covariates share one."""

    def __init__(
        self, encoder: Encoder, exposure: Exposure, made: Sequence[tuple[dict[_Key, int], Basis]] = ()
    ) -> None:
        self.encoder, self.exposure, self.made = encoder, exposure, list(made)

    def holding(self, keys: Sequence[_Key]) -> tuple[dict[_Key, int], Basis]:
        places = {key: place for place, key in enumerate(dict.fromkeys([_CONSTANT, *keys]))}
        for known, basis in self.made:
            if places.keys() <= known.keys() and len(known) <= 2 * len(places):
                return known, basis
        factor = _largest_factor(places)
        indicators = [(frozenset([Part(factor, k)]), None) for k in range(len(factor.levels or ()))] if factor else []
        unwritten = set(indicators)
        places = {key: place for place, key in enumerate(key for key in places if key not in unwritten)}
        self.encoder.check_size(len(places))
        matrix = np.empty((len(places), self.encoder.n))
        labels = [":".join(part.variable.label for part in parts) for parts, _ in places]
        for row, label, (parts, level) in zip(matrix, labels, places, strict=True):
            ordered = sorted(parts, key=lambda part: part.variable.label)
            row[:] = self.encoder.product(ordered, None if level is None else self.exposure.at(level))
            if level is not None:
                require_finite(row, label)
        try:
            basis = Basis(matrix, self.exposure.arms, factor and self.encoder.sorted(factor.data))
        except OverflowError as error:
            raise PsformulaError(
                f"The values of {labels[error.args[0]]} are too large or too small to compute with.",
                "Their squares overflow or vanish.",
                "Rescale it, or correct the extreme rows.",
            ) from None
        self.made.append((places | {key: place for place, key in enumerate(indicators, len(places))}, basis))
        return self.made[-1]


def _largest_factor(keys: Iterable[_Key]) -> Any:
    """The variable with the most indicators among these columns, if it has many; or None."""
    alone = (next(iter(parts)) for parts, level in keys if len(parts) == 1 and level is None)
    counts = Counter(variable for variable, number in alone if number < len(variable.levels or ()))
    return next((variable for variable, count in counts.most_common(1) if count >= MANY_INDICATORS), None)


class Regressors:
    """`observed` is the whitened design; `transform` takes its coefficients to those of `columns`."""

    def __init__(self, bases: Bases, columns: Sequence[Column], offset: np.ndarray | None = None) -> None:
        self.encoder, self.exposure = bases.encoder, bases.exposure
        self.columns, self.offset = columns, offset
        limits.ALL_COLUMNS.check(len(columns), "The model")
        self._constants: dict[tuple[tuple[Part, ...], Point], float] = {}
        self._views: dict[tuple[Point, bool], Operator] = {}
        self.by_level = self.exposure.has_arm_models and any(column.uses_exposure for column in columns)
        levels = range(len(self.exposure.arms)) if self.by_level else [None]
        factored = [[self._factored(column, level) for column in columns] for level in levels]
        places, self.basis = bases.holding([key for row in factored for key, scale in row if scale])
        self.bases, loadings = bases, self.basis.loadings
        chosen = np.array([[places.get(key, 0) for key, _ in row] for row in factored], dtype=int)
        #: Each column's category, if it lies within one of a very large factor; else -1.
        self.categories = self.basis.categories_of(chosen.max(axis=0))
        self.others = np.flatnonzero(self.categories < 0)
        self.check_size(1, "The model")
        self.mixes = [
            scaled(loadings[:, own], [scale for _, scale in row]) for own, row in zip(chosen, factored, strict=True)
        ]
        self.sizes = np.max([lengths(mix) for mix in self.mixes], axis=0)
        self._whiten()
        runs = self.basis.arms if self.by_level else [self.basis.whole]
        self.observed = self._design([(r, mix @ self.transform) for r, mix in zip(runs, self.mixes, strict=True)])
        self.has_intercept = any(not column.parts for column in columns)

    def check_size(self, copies: int, context: str) -> None:
        """Of a model with so many `copies` of these columns."""
        others = copies * len(self.others)
        limits.COLUMNS.check(others, context)
        limits.BORDER.check(others * (copies * len(self.columns) - others), context)

    def _whiten(self) -> None:
        roots, self._layout = self.mixes, None
        if self.by_level:
            roots = [arm.root(self.basis.n) @ mix for arm, mix in zip(self.basis.arms, self.mixes, strict=True)]
        if len(self.others) < len(self.columns):
            whitening, self._layout = whiten_by_category(roots, self.sizes, self.categories, self.basis.category_count)
        else:
            whitening = whiten(np.vstack(list(map(dense, roots))), self.sizes)
        self.transform, self.kept, self._null = whitening

    def _design(self, blocks: Sequence[tuple[Block, np.ndarray]]) -> Design:
        return Design(blocks) if self._layout is None else WideDesign(blocks, self._layout)

    def in_arm(self, level: int) -> Design:
        """The observed design's rows at one level."""
        return self._design([(self.basis.arms[level], self.mixes[level * self.by_level] @ self.transform)])

    def transform_of(self, columns: Any) -> np.ndarray:
        """From whitened coefficients to those of some `columns`, written out."""
        limits.WRITTEN_OUT.check(self.observed.width)
        return dense(self.transform[np.flatnonzero(columns)])

    @staticmethod
    def _split(column: Column) -> tuple[tuple[Part, ...], tuple[Part, ...]]:
        """The parts that read a covariate, and those that read the exposure alone."""
        return (
            tuple(part for part in column.parts if part.variable.uses_covariates),
            tuple(part for part in column.parts if not part.variable.uses_covariates),
        )

    def _factored(self, column: Column, level: int | None) -> tuple[_Key, float]:
        if level is None:
            return (frozenset(column.parts), None), 1.0
        varying, constant = self._split(column)
        mixed = any(part.variable.uses_exposure for part in varying)
        return (frozenset(varying), level if mixed else None), self._constant(constant, level)

    def _constant(self, parts: tuple[Part, ...], point: int | float) -> float:
        if (parts, point) not in self._constants:
            self._constants[parts, point] = float(self._product(parts, point)[0])
        return self._constants[parts, point]

    def _product(self, parts: Sequence[Part], point: Point) -> np.ndarray:
        values = self.encoder.product(parts, self.exposure.at(point))
        if not np.isfinite(values).all():
            where = "just beside the observed doses" if isinstance(point, Shift) else f"at {label_of(point)}"
            raise PsformulaError(
                "The outcome formula cannot be evaluated at an exposure that is needed.",
                f"{':'.join(part.variable.label for part in parts)} is undefined {where}.",
                "Give doses inside its domain with at=[...].",
            )
        return values

    @property
    def redundant(self) -> list[str]:
        return [column.name for column, kept in zip(self.columns, self.kept, strict=True) if not kept]

    @property
    def effect_is_constant(self) -> bool:
        """Whether no column crosses the exposure with a covariate."""
        return not any(part.variable.uses_covariates for c in self.columns if c.uses_exposure for part in c.parts)

    def notes(self, model: str) -> list[Note]:
        text = f"Dropped from the {model} model, as constant or redundant: {listing(self.redundant, 8, quote=False)}."
        return [Note("model", text)] * bool(self.redundant)

    def require_room(self, model: str, extras: int = 0) -> None:
        if not 0 < self.observed.width + extras < self.encoder.n:
            raise PsformulaError(
                f"The {model} model cannot be fitted.",
                f"It has {counted(len(self.columns) + extras, 'column')} for {counted(self.encoder.n)}.",
                "Give it at least one term, and far fewer columns than rows.",
            )

    def leading_terms(self, drift: Any) -> list[str]:
        """The columns whose coefficients run to infinity along `drift`, the fastest first."""
        speed = np.abs(drift.reshape(-1, self.observed.width) @ self.transform.T).max(axis=0)
        speed *= self.sizes * [bool(column.parts) for column in self.columns]
        return [self.columns[k].name for k in np.argsort(-speed) if speed[k] > 1e-3 * speed.max()]

    def index(self, coef: Traced, own_pull: Traced = None) -> Traced:
        """The linear predictor at the observed exposure, with the offset and a fit's `own_pull`."""
        return reduce(add, (term for term in (self.observed.dot(coef), self.offset, own_pull) if term is not None))

    @property
    def kept_columns(self) -> list[Column]:
        return [column for column, kept in zip(self.columns, self.kept, strict=True) if kept]

    def at(self, point: Point, null: bool = False) -> Operator:
        """The design with the exposure set to `point`, in whitened coefficients or along the null direction."""
        if (point, null) not in self._views:
            transform = self._null if null else self.transform
            assert transform is not None
            if isinstance(point, Setting):
                self._views[point, null] = self._at_setting(point, transform)
            elif self.by_level:
                assert isinstance(point, int)
                self._views[point, null] = Design([(self.basis.whole, self.mixes[point] @ transform)])
            else:
                self._views[point, null] = self._at_dose(point, transform)
        return self._views[point, null]

    def _at_setting(self, point: Setting, transform: np.ndarray) -> Operator:
        changed = {name: replace(self.encoder.inputs[name], data=np.array([value])) for name, value in point.values}
        moved = np.array([any(changed.keys() & p.variable.expression.inputs for p in c.parts) for c in self.columns])
        parts = [Design([(self.basis.whole, self.mixes[0][:, ~moved] @ transform[~moved])])]
        if moved.any():
            rebuilt = [
                self.encoder.product_with(self.columns[k].parts, changed) for k in np.flatnonzero(moved).tolist()
            ]
            parts.append(Design([(self._rows(rebuilt), transform[moved])]))
        return Sum(parts)

    @cached_property
    def _separable(self) -> tuple[list[int], Block]:
        """The columns that are a function of the dose times one of the covariates, and the latter."""
        partners = {k: self._split(column)[0] for k, column in enumerate(self.columns) if column.uses_exposure}
        partners = {k: p for k, p in partners.items() if not any(part.variable.uses_exposure for part in p)}
        return list(partners), self._rows([self.encoder.product(parts) for parts in partners.values()])

    def _rows(self, columns: list[np.ndarray]) -> Block:
        return Block(np.array([np.broadcast_to(column, self.encoder.n) for column in columns]))

    def _at_dose(self, point: float | Shift, transform: np.ndarray) -> Operator:
        fixed = np.array([not column.uses_exposure for column in self.columns])
        parts = [Design([(self.basis.whole, self.mixes[0][:, fixed] @ transform[fixed])])]
        rebuilt = np.flatnonzero(~fixed).tolist()
        if not isinstance(point, Shift) and self._separable[0]:
            places, partners = self._separable
            scales = np.array([[self._constant(self._split(self.columns[k])[1], point)] for k in places])
            parts.append(Design([(partners, scales * transform[places])]))
            rebuilt = [k for k in rebuilt if k not in places]
        if rebuilt:
            rows = self._rows([self._product(self.columns[k].parts, point) for k in rebuilt])
            parts.append(Design([(rows, transform[rebuilt])]))
        return Sum(parts)

    def row_at(self, point: int | float) -> np.ndarray:
        """The one row of a design that has no covariates."""
        return np.array([self._constant(column.parts, point) for column in self.columns]) @ self.transform

    def undetermined(self, point: Point) -> np.ndarray | None:
        """The rows whose prediction would depend on which redundant column was dropped."""
        if self._null is None:
            return None
        return np.abs(self.at(point, null=True).times(np.ones((1, 1)))) > 1e-6

    def matrix(self) -> np.ndarray:
        """The observed columns as the formula defines them, less the redundant ones; one row for each."""
        limits.WRITTEN_OUT.check(len(self.kept_columns))
        self.encoder.check_size(len(self.kept_columns))
        return self._rows([self.encoder.product(column.parts) for column in self.kept_columns]).matrix
