"""The estimators by name, and the user's choice among them."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from psformula.errors import PsformulaError, listing, require, suggestion
from psformula.estimators.balancing import CBPS, EntropyBalancing
from psformula.estimators.base import Estimator, Matcher
from psformula.estimators.bayesian import CutFeedback, Joint, TwoStep
from psformula.estimators.dose.balancing import DoseEntropyBalancing
from psformula.estimators.dose.curves import IPWCurve, NaiveCurve, RegressionCurve, WeightedRegressionCurve
from psformula.estimators.dose.matching import DoseMatching
from psformula.estimators.dose.pseudo_outcome import AIPWCurve
from psformula.estimators.dose.score_regression import (
    DensityScoreRegression,
    DoseGEstimation,
    HiranoImbens,
    MeanScoreRegression,
)
from psformula.estimators.dose.strata import DoseStrata
from psformula.estimators.doubly_robust import AIPW, TMLE, BangRobins, WeightedRegression
from psformula.estimators.g_estimation import GEstimation
from psformula.estimators.histories import (
    IteratedRegression,
    MarginalStructuralModel,
    SequentialTMLE,
    UnadjustedHistories,
)
from psformula.estimators.matching.estimator import Matching
from psformula.estimators.matching.kernel import KernelMatching
from psformula.estimators.matching.pairs import (
    FullMatching,
    GreedyMatching,
    MultiValuedMatching,
    NearestMatching,
    OptimalMatching,
)
from psformula.estimators.regression import Naive, Regression
from psformula.estimators.score_regression import PSRegression
from psformula.estimators.strata.exact import Coarsened, Exact
from psformula.estimators.strata.stratification import LevelStrata, MultiValuedStrata, Stratification
from psformula.estimators.survival.augmented import CensoredAIPW
from psformula.estimators.survival.standardised import CoxStandardisation
from psformula.estimators.weighting import IPW, HorvitzThompson
from psformula.notes import Note
from psformula.study.stage import Stage

CATALOGUE: dict[str, Estimator] = {
    estimator.label: estimator
    for estimator in (
        Naive(),
        Regression(),
        Stratification(),
        Matching(),
        PSRegression(),
        HiranoImbens(),
        GEstimation(),
        IPW(),
        IPW(normalize=False),
        AIPW(),
        BangRobins(),
        WeightedRegression(),
        TMLE(),
        Exact(),
        EntropyBalancing(),
        CBPS(),
        Joint(),
        CutFeedback(),
        TwoStep(),
    )
}

#: The classes that do a public estimator's work, for each kind of exposure and of its options.
VERSIONS: dict[type, tuple[type, ...]] = {
    Naive: (Naive, NaiveCurve, UnadjustedHistories),
    Regression: (Regression, RegressionCurve, CoxStandardisation, IteratedRegression),
    Stratification: (LevelStrata, MultiValuedStrata, DoseStrata),
    Matching: (
        NearestMatching,
        MultiValuedMatching,
        GreedyMatching,
        OptimalMatching,
        FullMatching,
        KernelMatching,
        DoseMatching,
    ),
    Exact: (Exact, Coarsened),
    PSRegression: (PSRegression, MeanScoreRegression, DensityScoreRegression),
    GEstimation: (GEstimation, DoseGEstimation),
    IPW: (IPW, HorvitzThompson, IPWCurve, MarginalStructuralModel),
    EntropyBalancing: (EntropyBalancing, DoseEntropyBalancing),
    TMLE: (TMLE, SequentialTMLE),
    AIPW: (AIPW, AIPWCurve, CensoredAIPW),
    WeightedRegression: (WeightedRegression, WeightedRegressionCurve),
}

# What Stata's teffects, WeightIt, MatchIt and the literature call them.
_ELSEWHERE = {
    name: ours
    for ours, names in {
        '"weighted_regression"': "ipwra wls",
        '"regression"': "ra gcomp gcomputation gformula standardization standardisation",
        '"matching"': "psmatch psm nearest nn",
        'psf.Matching(distance="mahalanobis")': "nnmatch mahalanobis",
        'psf.Matching(kernel="epanechnikov")': "kernel",
        'psf.Matching(method="optimal")': "optimal optmatch",
        'psf.Matching(method="full")': "full fullmatch",
        'psf.Exact(bins="auto")': "cem coarsened",
        '"stratification"': "subclass subclassification blocking",
        '"entropy_balancing"': "ebal entropy ebalance",
        '"ipw"': "iptw glm ps hajek",
        '"ipw_ht"': "ht horvitzthompson",
        '"aipw"': "dr doublyrobust aiptw",
        '"ipw" with estimand="ATO"': "overlap ow",
        '"ipw" with estimand="ATT"': "smr smrw",
    }.items()
    for name in names.split()
}

EstimatorName = Literal[
    "naive", "regression", "stratification", "matching", "ps_regression", "hirano_imbens", "g_estimation", "ipw",
    "ipw_ht", "aipw", "bang_robins", "weighted_regression", "tmle", "exact", "entropy_balancing", "cbps", "joint",
    "cut_feedback", "two_step",
]  # fmt: skip
One = EstimatorName | Estimator
Choice = Literal["all"] | One | Sequence[One] | Mapping[str, One] | None
#: Unless the user names estimators, the first of these that applies is the one to report.
PRIMARY = ("aipw", "tmle", "ipw", "regression")
#: These come first where a dose is plainly not normal, as they need no model of its density.
WITHOUT_A_DENSITY = ("entropy_balancing", "g_estimation", "ps_regression")


class Selection(NamedTuple):
    """Estimators by row label. If the user `named` them, one that cannot be computed is an error."""

    estimators: dict[str, Estimator]
    named: bool
    #: The first of these labels that applies is the primary one.
    preferred: tuple[str, ...] = ()
    #: Whether it holds only the versions that are in the default table.
    is_default: bool = False

    def primary(self, applicable: Sequence[str]) -> str:
        """A preferred one, or else the first that adjusts. No result decides it, and it stays even if it fails."""
        adjusting = (label for label in applicable if self.estimators.get(label, Naive).support.adjusts)
        return next(label for label in (*self.preferred, *adjusting, *applicable) if label in applicable)

    def preferring(self, labels: Sequence[str]) -> "Selection":
        """With these as the first choices for the primary one, unless the user named the estimators."""
        return self if self.named else self._replace(preferred=(*labels, *self.preferred))

    def applicable(self, stage: Stage, for_intervals: bool = False) -> tuple[dict[str, Estimator], list[Note]]:
        """The version of each that applies, and notes on those that an option rules out."""
        kept, left_out = {}, dict[str, list[str]]()
        for label, estimator in self.estimators.items():
            version = version_for(estimator, type(stage.study.exposure), type(stage.outcome))
            if self.is_default and not version.support.default:
                continue
            obstacle = version.obstacle(stage) or (version.obstacle_with_learners(stage) if for_intervals else None)
            obstacle = obstacle or (None if self.named else version.left_out_of_the_default(stage))
            if obstacle is None:
                kept[label] = version
            elif self.named:
                raise PsformulaError(
                    f"The estimator {label} does not apply to this request.",
                    f"{obstacle[0].upper()}{obstacle[1:]}.",
                    "Change the request."
                    if all(isinstance(own, Matching | Matcher) for own in self.estimators.values())
                    else "Change the request, or leave `estimators` out to get those that apply.",
                )
            elif isinstance(stage.study.exposure, version.support.exposures) and isinstance(
                stage.outcome, version.support.outcomes
            ):
                left_out.setdefault(obstacle, []).append(label)
        return kept, [
            Note("unused", f"{', '.join(labels)} {'is' if len(labels) == 1 else 'are each'} left out: {obstacle}.")
            for obstacle, labels in left_out.items()
        ]


def version_for(estimator: Estimator, exposure: type, outcome: type = object) -> Estimator:
    """The version for its options and these kinds of exposure and outcome or, failing that, one that will say so."""
    versions = [version(**vars(estimator)) for version in VERSIONS.get(type(estimator), ())] or [estimator]
    suited = [version for version in versions if version.suits_options]
    suited = [version for version in suited if exposure in version.support.exposures] or suited
    return next((version for version in suited if issubclass(outcome, version.support.outcomes)), suited[0])


def find(item: Any) -> Estimator:
    if isinstance(item, type) and issubclass(item, Estimator):
        return item()
    if isinstance(item, Estimator):
        return item
    require(isinstance(item, str), "estimators", item, "names, or estimators such as psf.Matching(caliper=0.2)")
    if item.lower() not in CATALOGUE:
        raise PsformulaError(
            f"There is no estimator {item!r}.",
            f"The estimators are {listing(CATALOGUE, 30, quote=False)}.",
            f"Here that is {_ELSEWHERE[key]}."
            if (key := re.sub("[^a-z]", "", item.lower())) in _ELSEWHERE
            else suggestion(item, CATALOGUE) + "Give one name, or a list of them.",
        )
    return CATALOGUE[item.lower()]


def select(choice: Any) -> Selection:
    if choice is None or (isinstance(choice, str) and choice == "all"):
        return Selection(dict(CATALOGUE), named=False, preferred=PRIMARY, is_default=choice is None)
    if isinstance(choice, Mapping):
        chosen = {str(label): find(item) for label, item in choice.items()}
    else:
        estimators = list(dict.fromkeys(map(find, choice if isinstance(choice, list | tuple) else [choice])))
        labels = [estimator.label for estimator in estimators]
        chosen = {e.label if labels.count(e.label) == 1 else _with_options(e): e for e in estimators}
    require(bool(chosen), "estimators", choice, "at least one estimator")
    return Selection(chosen, named=True)


def _with_options(estimator: Estimator) -> str:
    """A label that tells apart two configurations of one estimator."""
    default = vars(CATALOGUE[estimator.label])
    options = ", ".join(f"{key}={value!r}" for key, value in vars(estimator).items() if value != default[key])
    return f"{estimator.label}({options})" if options else estimator.label
