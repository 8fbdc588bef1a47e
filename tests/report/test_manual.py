"""The examples in the manual run."""

import re

import pytest
from scripts import ROOT, python


@pytest.mark.parametrize("page", ["api.md", "debugging.md", "scaling-out.md"])
def test_examples_run(page, tmp_path):
    if page == "scaling-out.md":
        pytest.importorskip("joblib")
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert blocks
    script = tmp_path / "examples.py"
    script.write_text("\n".join(blocks))
    python(script)
