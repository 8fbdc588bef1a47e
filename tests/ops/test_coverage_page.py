"""The page that lists the lowerings is written from their table."""

from tools import coverage


def test_page_is_current():
    assert coverage.PAGE.read_text() == coverage.page(), "run: python -m tools.coverage"
