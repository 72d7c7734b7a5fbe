"""One variable of a formula, such as ``I(age^2)``, and what can be told from its tree."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from psformula.errors import PsformulaError, is_number
from psformula.formula.functions import DECLARES_FACTOR, STEPWISE
from psformula.formula.operators import COMPARISONS
from psformula.formula.parser import Parser
from psformula.formula.scope import Scope
from psformula.formula.tokens import tokenize
from psformula.formula.tree import EXPOSURE, SCORE, Call, Constant, Input, Node, States


class Expression:
    """`label` is the user's text; `key` is equal for equal expressions; `inputs` are the columns read."""

    def __init__(self, label: str, tree: Node) -> None:
        self.label, self.tree, self.key = label, tree, tree.key
        self._nodes = list(tree.walk())
        self.inputs = tuple(dict.fromkeys(node.name for node in self._nodes if isinstance(node, Input)))
        #: Those of them that are the data's own.
        self.columns = tuple(name for name in self.inputs if name not in (EXPOSURE, SCORE))
        #: The column that it is, if it is nothing more.
        self.column = tree.name if isinstance(tree, Input) else None

    @classmethod
    def of_column(cls, name: str) -> "Expression":
        return cls(name, Input(name))

    @classmethod
    def parse(cls, text: str, scope: Scope, score_name: str | None = None) -> "Expression":
        """`score_name`, if given, is the propensity score."""
        text = text.strip()
        tree, tokens = Parser(text, scope, score_name).tree(), tokenize(text)
        if len(tokens) > 1 or tokens[0].kind not in ("name", "column") or text == score_name:
            return cls(text, tree)
        if not isinstance(tree, Input):  # A name alone must be data.
            raise scope.table.unknown(text)
        return cls.of_column(tree.name)

    def calls(self, *names: str) -> bool:
        """Whether the outermost operation is one of R's `names`."""
        return isinstance(self.tree, Call) and self.tree.is_r(*names)

    def uses(self, *names: str) -> bool:
        """Whether it calls any of them, anywhere."""
        return any(isinstance(node, Call) and node.name in names for node in self._nodes)

    @property
    def numbers(self) -> list[float]:
        """The sizes of the numbers in it."""
        return [abs(node.value) for node in self._nodes if isinstance(node, Constant) and is_number(node.value)]

    @property
    def sets_reference(self) -> bool:
        """Whether this call of ``factor()`` or its kin orders the levels."""
        tree = self.tree
        return isinstance(tree, Call) and (
            len(tree.arguments) > 1 or tree.has_option("levels", "labels", "ref", "contrasts")
        )

    @property
    def may_jump(self) -> bool:
        """Whether it compares, rounds or categorises, and so may have no derivative."""
        return self.uses(*STEPWISE, *COMPARISONS, "%in%", "isin")

    @property
    def makes_gaps(self) -> bool:
        """Whether it holds NA."""
        values = (node.value for node in self._nodes if isinstance(node, Constant))
        return any(isinstance(value, float) and np.isnan(value) for value in values)

    @property
    def decides_its_gaps(self) -> bool:
        """Whether its gaps can differ from those of its columns, so that only its values tell them."""
        return self.makes_gaps or any(isinstance(node, Call) and node.fills_gaps for node in self._nodes)

    @property
    def reads_its_gaps(self) -> bool:
        """Whether it asks which values are missing, or makes some so, as ``is.na(x)`` does and ``ifelse`` does not."""
        return self.makes_gaps or any(isinstance(node, Call) and node.asks_for_gaps for node in self._nodes)

    @property
    def reads_the_score(self) -> bool:
        return SCORE in self.inputs

    @property
    def unwrapped(self) -> "Expression":
        """Without the outer ``I()`` or ``factor()`` that leave its values as they are."""
        tree = self.tree
        while isinstance(tree, Call) and tree.is_r("I", *DECLARES_FACTOR) and tree.arguments:
            if len(tree.arguments) > 2 or tree.has_option("labels", "exclude"):
                break
            tree = tree.arguments[0]
        return self if tree is self.tree else Expression(self.label, tree)

    @property
    def undeclared(self) -> set[str]:
        """The columns read other than through ``factor()`` or ``as.numeric()``, which say what they are."""
        declaring = (*DECLARES_FACTOR, "as.numeric", "as.double", "addNA", "interaction")
        calls = (node for node in self._nodes if isinstance(node, Call) and node.is_r(*declaring))
        declared = [argument for call in calls for argument in call.arguments]
        return {node.name for node in self._nodes if isinstance(node, Input) and node not in declared}

    def with_exposure(self, exposure: "Expression") -> "Expression":
        """With each occurrence of `exposure` replaced by the one input that predictions set."""
        if not set(exposure.inputs) <= set(self.inputs):
            return self
        tree = self.tree.substituted(exposure.tree, Input(EXPOSURE))
        while isinstance(tree, Call) and tree.is_r("I") and len(tree.arguments) == 1:
            tree = tree.arguments[0]
        return Expression(self.label, tree)

    def evaluate(self, inputs: Mapping[str, Any], states: States) -> Any:
        try:
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                return self.tree.evaluate(inputs, states)
        except PsformulaError:
            raise
        except Exception as error:
            raise PsformulaError(
                f"The term {self.label} cannot be computed.",
                f"{type(error).__name__}: {str(error).rstrip('.')}.",
                "Check the function's arguments and the types of its columns.",
            ) from error
