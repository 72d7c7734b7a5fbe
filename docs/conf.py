"""Sphinx settings. The table of what each estimator supports is made here, from the declarations."""

from tabulate import tabulate

from psformula.estimators.catalogue import CATALOGUE, version_for
from psformula.study.exposure import Binary, Dose, MultiValued
from psformula.study.request import ESTIMANDS

project = html_title = "psformula"
copyright = "the psformula contributors"
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["conf.py", "_build", "jupyter_execute", "figures/*.md"]
html_theme = "furo"
html_static_path, html_css_files = ["style"], ["manual.css"]
myst_enable_extensions = ["dollarmath", "substitution"]
myst_heading_anchors = 3
nb_custom_formats = {".py": ["jupytext.reads", {"fmt": "py:percent"}]}
nb_execution_mode, nb_execution_timeout, nb_execution_raise_on_error = "force", 300, True
nb_merge_streams, nb_output_stderr = True, "remove"  # Warnings also stand in the printed tables.
autodoc_typehints, autodoc_member_order = "none", "bysource"


def support_row(name, estimator):
    by_exposure = []
    for kind, possible in ((Binary, ESTIMANDS), (MultiValued, ("ATE", "ATT", "ATO")), (Dose, ("ATE",))):
        support = version_for(estimator, kind).support
        estimands = [estimand for estimand in support.estimands if estimand in possible]
        by_exposure.append(("all" if len(estimands) == 4 else ", ".join(estimands)) * (kind in support.exposures))
    support = estimator.support
    intervals = "all" if len(support.inference) == 4 else ", ".join(support.inference).replace("sandwich", "its own")
    return [f"`{name}`", "yes" * support.default, *by_exposure, "yes" * support.survey, intervals]


myst_substitutions = {
    "support_table": tabulate(
        [support_row(*item) for item in CATALOGUE.items()],
        ["estimator", "default", "binary", "several levels", "dose", "weights, clusters", "intervals"],
        tablefmt="pipe",
    )
}
