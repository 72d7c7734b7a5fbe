"""Every vignette runs, and every example in the README and the manual."""

import re
import runpy
from pathlib import Path

import pytest

from psformula import limits
from psformula.render.references import REFERENCES

ROOT = Path(__file__).parents[1]
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in page.read_text("utf-8")
]


@pytest.mark.parametrize("script", sorted(ROOT.glob("vignettes/[0-9]*.py")), ids=lambda path: path.stem)
def test_vignette(script, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(script))
    assert capsys.readouterr().out and "### Answers" in script.read_text("utf-8")


def test_the_quick_start_ends_with_the_table_and_the_path_of_its_report(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "vignettes" / "quick_start.py"))
    *table, path = capsys.readouterr().out.splitlines()
    assert any(line.startswith("aipw (primary)") for line in table[-12:])
    assert Path(path).is_absolute() and "<img" in Path(path).read_text("utf-8")


def test_every_work_cited_is_in_the_bibliography():
    sources = [*ROOT.glob("docs/*.md"), *ROOT.glob("vignettes/*.py"), *ROOT.glob("psformula/**/*.py")]
    text = " ".join(" ".join(path.read_text("utf-8").replace("\n# ", " ").split()) for path in sources)
    cited = re.findall(r"([A-Z][^\W\d]+)(?:'s?| et al\.| and others)? \(((?:19|20)\d\d)\)", text)
    assert len(cited) > 30
    assert not {(name, year) for name, year in cited if not any(name in k and year in k for k in REFERENCES)}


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
