"""Sphinx settings. The bibliography and the table of what each estimator supports are made here, from the source."""

import os
import shutil
from pathlib import Path

from docutils import nodes
from sphinx.errors import SphinxError
from tabulate import tabulate

from psformula.estimators.catalogue import CATALOGUE, version_for
from psformula.render.references import REFERENCES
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

# Sphinx reads only its own folder, so the lessons are copied in. They draw into the page, whatever the user's back end.
LESSONS, COPIES = Path(__file__).parents[1] / "vignettes", Path(__file__).parent / "vignettes"
shutil.rmtree(COPIES, ignore_errors=True)
shutil.copytree(LESSONS, COPIES, ignore=shutil.ignore_patterns("quick_start.py", "__pycache__"))
os.environ["MPLBACKEND"] = "module://matplotlib_inline.backend_inline"


def require_lessons_with_plots(app, env):
    lessons = [name for name in env.found_docs if name.startswith("vignettes/")]
    plotless = [name for name in lessons if not any(env.get_doctree(name).findall(nodes.image))]
    if plotless or not lessons:
        raise SphinxError(f"Of {len(lessons)} vignettes, these have no plot: {plotless}")


def setup(app):
    app.connect("env-check-consistency", require_lessons_with_plots)


def support_row(name, estimator):
    by_exposure = []
    for kind, possible in ((Binary, ESTIMANDS), (MultiValued, ("ATE", "ATT", "ATO")), (Dose, ("ATE",))):
        support = version_for(estimator, kind).support
        estimands = [estimand for estimand in support.estimands if estimand in possible]
        by_exposure.append(("all" if len(estimands) == 4 else ", ".join(estimands)) * (kind in support.exposures))
    support = estimator.support
    intervals = "all" if len(support.inference) == 4 else ", ".join(support.inference).replace("sandwich", "its own")
    default = "yes" if support.default else "for a dose" * version_for(estimator, Dose).support.default
    return [f"`{name}`", default, *by_exposure, "yes" * support.survey, intervals]


myst_substitutions = {
    "support_table": tabulate(
        [support_row(*item) for item in CATALOGUE.items()],
        ["estimator", "default", "binary", "several levels", "dose", "weights, clusters", "intervals"],
        tablefmt="pipe",
    ),
    "bibliography": "\n".join(f"- **{cited[:-5]} ({cited[-4:]}).** {work}" for cited, work in REFERENCES.items()),
}
