"""Propensity-score analysis from two formulas: every estimator side by side, each with an honest interval."""

from psformula import datasets
from psformula.api import apo, ate, evalue, propensity
from psformula.errors import PsformulaError, PsformulaWarning
from psformula.estimators.bayesian import CutFeedback, Joint, TwoStep
from psformula.estimators.doubly_robust import BangRobins
from psformula.estimators.matching import Matching
from psformula.estimators.score_regression import PSRegression
from psformula.estimators.stratification import Stratification
from psformula.estimators.weighting import IPW
from psformula.output.balance import Balance
from psformula.output.design_stage import Propensity
from psformula.output.matched import MatchedSample
from psformula.output.overlap import Overlap
from psformula.output.result import Result
from psformula.simulation import Simulation, simulate

__version__ = "0.3.0"
__all__ = [
    "IPW",
    "Balance",
    "BangRobins",
    "CutFeedback",
    "Joint",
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
