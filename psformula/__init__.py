"""Propensity-score analysis from two formulas: every estimator side by side, each with an honest interval."""

from psformula import datasets
from psformula.api import apo, ate, compare, evalue, propensity
from psformula.errors import PsformulaError, PsformulaWarning
from psformula.estimators.bayesian import CutFeedback, Joint, TwoStep
from psformula.estimators.doubly_robust import BangRobins
from psformula.estimators.matching.estimator import Matching
from psformula.estimators.score_regression import PSRegression
from psformula.estimators.strata.exact import Exact
from psformula.estimators.strata.stratification import Stratification
from psformula.estimators.weighting import IPW
from psformula.results.comparison import Comparison
from psformula.results.diagnostics import Balance, Overlap, Table1
from psformula.results.matched import MatchedSample
from psformula.results.propensity import Propensity
from psformula.results.result import Result
from psformula.simulation import Simulation, simulate
from psformula.study.learning.options import Learners
from psformula.study.request import Impute

__version__ = "0.4.0"
__all__ = [
    "IPW",
    "Balance",
    "BangRobins",
    "Comparison",
    "Table1",
    "compare",
    "CutFeedback",
    "Exact",
    "Impute",
    "Joint",
    "Learners",
    "MatchedSample",
    "Matching",
    "Overlap",
    "PSRegression",
    "Propensity",
    "PsformulaError",
    "PsformulaWarning",
    "Result",
    "Simulation",
    "Stratification",
    "TwoStep",
    "apo",
    "ate",
    "datasets",
    "evalue",
    "propensity",
    "simulate",
]
