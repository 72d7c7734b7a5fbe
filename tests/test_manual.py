"""Every vignette runs, and every example in the README and the manual."""

import re
import runpy
from pathlib import Path

import pytest

from psformula import limits

ROOT = Path(__file__).parents[1]
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in page.read_text("utf-8")
]


@pytest.mark.parametrize("script", sorted(ROOT.glob("vignettes/*.py")), ids=lambda path: path.stem)
def test_vignette(script, capsys):
    runpy.run_path(str(script))
    assert capsys.readouterr().out and "## Exercises" in script.read_text("utf-8")


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.stem)
def test_examples_run_and_print_what_the_page_shows(page, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text("utf-8"), {"__name__": __name__}
    for code in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(code, names)
    printed = capsys.readouterr().out
    assert all(shown in printed for shown in re.findall(r"```text\n(.*?)```", text, re.DOTALL))


def test_the_manual_states_every_limit():
    page = (ROOT / "docs" / "messages.md").read_text("utf-8")
    for limit in (value for value in vars(limits).values() if isinstance(value, limits.Limit)):
        assert f"| {limit.most:,}".replace(",000,000", " million") in page


def test_ci_runs_the_readmes_test_command():
    command = next(line for line in (ROOT / "README.md").read_text("utf-8").splitlines() if line.endswith("pytest -q"))
    assert command in (ROOT / ".ci" / "run").read_text("utf-8")
