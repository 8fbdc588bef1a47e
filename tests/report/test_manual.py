"""The examples in the manual run, and its links lead somewhere."""

import re

import pytest
from scripts import ROOT, python

pytestmark = pytest.mark.no_jit_here("it runs in child processes")

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]


def read(page):
    return page.read_text(encoding="utf-8")


def prose(page):
    return re.sub(r"```.*?```", "", read(page), flags=re.DOTALL)


def anchors(page):
    """The anchors that GitHub gives the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in read(page)], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path):
    code = "\n".join(re.findall(r"```python\n(.*?)```", read(page), re.DOTALL))
    for package in re.findall(r"^import (joblib|scipy)", code, re.MULTILINE):
        pytest.importorskip(package)
    script = tmp_path / "examples.py"
    script.write_text(code, encoding="utf-8")
    python(script)


def test_links_lead_somewhere():
    broken = []
    for page in [*PAGES, *(ROOT / "bench").rglob("*.md")]:
        for link in re.findall(r"\]\(([^)]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert not broken


def test_every_page_is_listed():
    lists = read(ROOT / "README.md") + read(ROOT / "CONTRIBUTING.md")
    names = [page.relative_to(ROOT).as_posix() for page in (ROOT / "docs").rglob("*.md")]
    assert not [name for name in names if f"]({name})" not in lists]
