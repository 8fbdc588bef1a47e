"""The examples in the manual run."""

import re

import pytest
from scripts import ROOT, python

pytestmark = pytest.mark.no_jit_here("it runs in child processes")

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path):
    if page.name == "scaling-out.md":
        pytest.importorskip("joblib")
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    assert blocks
    script = tmp_path / "examples.py"
    script.write_text("\n".join(blocks))
    python(script)
