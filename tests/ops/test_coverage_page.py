"""The page that lists the lowerings is written from their table."""

import pytest

from tools import coverage

pytestmark = pytest.mark.no_jit_here("it reads the table of lowerings")


def test_page_is_current():
    assert coverage.PAGE.read_text() == coverage.page(), "run: python -m tools.coverage"
