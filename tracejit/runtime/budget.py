"""What one jitted function may spend on tracing and compiling.

All its traces draw on one account: restarts, retraces, replacements, helpers that are compiled
separately, and loops that are compiled alone. Work is counted in steps, nodes and instructions at
the prices in `tuning.py`, so a busy machine makes the same choices as an idle one.

    whole = Budget(options)            # may spend all but a reserve
    loop = whole.for_region()          # the same account, the reserve included

A function that has spent its budget is not in Python for good. The work that Python then does for
it is paid into the account, so further compiling never costs much more than it could have saved.
"""

from __future__ import annotations

import copy
import math
from dataclasses import dataclass

from tracejit.ir.originals import np
from tracejit.runtime import policy
from tracejit.runtime.options import Options
from tracejit.runtime.signals import Arguments, Keywords


@dataclass
class _Account:
    balance: float = policy.BUDGET
    #: All that has been spent, and the part of it that led to no compiled code.
    spent: int = 0
    wasted: int = 0


class Budget:
    """One function's share of an account. Amounts are in work, the unit of `tuning.py`."""

    def __init__(self, options: Options) -> None:
        #: False under `strict` and for a gradient, whose calls cannot be left to Python.
        self.is_bounded = policy.may_decline(options)
        self._account, self._reserve = _Account(), policy.RESERVED_FOR_REGIONS

    def for_region(self) -> Budget:
        """The budget of a loop or callee that is compiled alone. It may spend the reserve too."""
        share = copy.copy(self)
        share.is_bounded, share._reserve = True, 0
        return share

    @property
    def spent(self) -> int:
        return self._account.spent

    @property
    def left(self) -> float:
        return self._account.balance - self._reserve if self.is_bounded else math.inf

    def allowance_for_tracing(self) -> float:
        """What the next trace may take, over all its restarts. It is 0 if none may begin."""
        if not self.is_bounded:
            return math.inf
        return policy.tracing_allowance(self.left, self._account.wasted if self._reserve else 0)

    def allowance_for_compiling(self) -> float:
        return min(self.left, policy.MAX_COMPILING) if self.is_bounded else math.inf

    def affords_compiling(self, work: int) -> bool:
        """Whether to begin a compile of this estimated work. One that is too large ends at once."""
        return work <= self.left or work > policy.MAX_COMPILING

    def spend(self, work: int) -> None:
        self._account.spent += work
        self._account.balance -= work * self.is_bounded

    def waste(self, work: int) -> None:
        """Note that some of what was spent on tracing has led to a fallback."""
        self._account.wasted += work if self._reserve else 0

    def earn(self, work: int) -> None:
        """Pay in work that Python has done for want of compiled code."""
        account = self._account
        account.balance = min(account.balance + work, policy.BUDGET)
        account.wasted = max(account.wasted - work, 0)

    def earn_by_call(self, args: Arguments, kwargs: Keywords) -> None:
        """Pay in a call that runs in Python because the budget is spent."""
        arrays = (x for x in (*args, *kwargs.values()) if type(x) is np.ndarray)
        self.earn(policy.earned_by_call(sum(array.size for array in arrays)))

    def refill(self) -> None:
        """Start afresh, because the user has asked for a compile or has cleared the cache."""
        self._account.balance, self._account.wasted = policy.BUDGET, 0
