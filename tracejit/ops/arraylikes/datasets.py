"""An xarray Dataset, which is only a holder of variables."""

from __future__ import annotations

from tracejit.ops.arraylikes.steps import Rules

FORM = None
RULES = Rules()
