"""What the package assumes of other libraries' private or unstable names. One that fails here names what changed."""

import numpy as np
import pandas as pd
import statsmodels.api as sm
from autograd.core import VJPNode, backward_pass
from autograd.extend import defvjp_argnums, primitive
from autograd.tracer import getval, isbox, new_box, trace_stack
from formulaic import Formula
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import ASTNode
from formulaic.transforms import TRANSFORMS, stateful_transform
from formulaic.transforms.contrasts import TreatmentContrasts
from helpers import assert_same
from statsmodels.base.model import LikelihoodModelResults
from statsmodels.discrete.discrete_model import MultinomialResults
from statsmodels.genmod.generalized_linear_model import GLMResults


def test_autograd_traces_from_a_root_and_goes_back_from_any_node_any_number_of_times():
    doubled = primitive(lambda constant, x: constant * x)
    defvjp_argnums(doubled, lambda positions, _, arguments, __: lambda g: [g * arguments[0] for _ in positions])
    with trace_stack.new_trace() as level:
        x = new_box(np.array([1.0, 3.0]), level, VJPNode.new_root())
        square = doubled(2, x) * x
        assert isbox(square) and not isbox(getval(square))
        assert_same(backward_pass(np.ones(2), square._node), [4, 12])
        assert_same(backward_pass(np.ones(()), square[1]._node), [0, 12])


def test_formulaics_parser_gives_a_tree_and_then_terms():
    parser = DefaultFormulaParser()
    tree = parser.get_ast("(a + b)**2")
    power = tree.args[-1]
    assert isinstance(power, ASTNode) and (power.operator.symbol, power.args[1].token) == ("**", "2")
    terms = parser.get_terms_from_ast(tree, context={}).root
    assert sorted([factor.expr for factor in term.factors] for term in terms) == [["1"], ["a"], ["a", "b"], ["b"]]


def test_formulaics_structure_says_which_factors_lose_a_level():
    formula = Formula(["1", "g:x", "g"], _ordering="none")
    spec = formula.get_model_matrix(pd.DataFrame({"g": ["a", "b"], "x": [0.0, 1.0]}), context={}).model_spec
    found = [[(f.factor.expr, f.reduced) for t in row.scoped_terms for f in t.factors] for row in spec.structure]
    assert found == [[], [("g", False), ("x", False)], [("g", True)]]


def test_formulaics_transforms_keep_their_state_and_its_contrasts_their_base():
    state = {}
    TRANSFORMS["center"](np.array([1.0, 3.0]), _state=state)
    assert_same(TRANSFORMS["center"](np.array([5.0]), _state=state), [3])
    assert stateful_transform(lambda x, _state: x).__is_stateful_transform__
    assert isinstance(TRANSFORMS["cr"](np.arange(9.0), 3, _state={}).__wrapped__, dict)
    assert TreatmentContrasts(base="b").get_drop_field(["a", "b"], reduced_rank=False) == "b"


def test_statsmodels_results_can_be_built_from_coefficients(data):
    x = sm.add_constant(data[["x"]])
    fitted = sm.GLM(data["t"], x, sm.families.Binomial()).fit(tol=1e-13)
    built = GLMResults(fitted.model, fitted.params.to_numpy(), fitted.normalized_cov_params.to_numpy(), 1.0)
    built.cov_params_default = 4 * built.cov_params()
    assert_same([*built.bse, built.aic], [*2 * fitted.bse, fitted.aic])

    fitted = sm.MNLogit(data["k"] % 3, x).fit(disp=False)
    fitted.model._ynames_map = {0: "a", 1: "b", 2: "c"}
    found = LikelihoodModelResults(fitted.model, fitted.params.to_numpy(), np.asarray(fitted.normalized_cov_params))
    found.mle_retvals, found.mle_settings = {"converged": True}, {"optimizer": "newton"}
    built = MultinomialResults(fitted.model, found)
    assert_same(built.bse, fitted.bse)
    assert "k=c" in str(built.summary())
