"""The page on the internals shows what the compiler does, and names only files that exist."""

import re

import pytest
from scripts import ROOT

from tools import internals

pytestmark = pytest.mark.no_jit_here("it prints a trace, and runs none")


def test_listings_are_current():
    current = internals.PAGE.read_text(encoding="utf-8")
    assert current == internals.page(), "run: python -m tools.internals"


@pytest.mark.parametrize("page", ["CONTRIBUTING.md", "docs/dev/internals.md"])
def test_named_files_exist(page):
    named = set(re.findall(r"`([\w/]+(?:\.py|/))`", (ROOT / page).read_text(encoding="utf-8")))
    folders = [ROOT / name for name in ("tracejit", "tests", "tools", "bench", "docs")]
    paths = [path.as_posix() for folder in folders for path in (folder, *folder.rglob("*"))]
    assert named
    assert not [x for x in named if not any(path.endswith("/" + x.rstrip("/")) for path in paths)]
