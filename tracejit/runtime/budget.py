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
    """One dispatcher's share of an account. Amounts are in work, the unit of `tuning.py`."""

    def __init__(self, options: Options) -> None:
        #: False under `strict` and for a gradient, whose calls cannot be left to Python.
        self.is_bounded = policy.may_decline(options)
        self._account, self._is_for_region = _Account(), False
        #: With `hot`, the user has asked for compiled code, so tracing is given up later.
        self._patience = 1 if options.hot is None else policy.PATIENCE_IF_ASKED
        #: What this share has spent on traces whose fate is not known yet.
        self._pending = 0
        #: What its latest trace took, as a guess at what the next one needs.
        self._traced = 0

    def share(self) -> Budget:
        """The budget of a helper that is compiled separately."""
        share = copy.copy(self)
        share._pending = share._traced = 0
        return share

    def for_region(self) -> Budget:
        """The budget of a loop or callee that is compiled alone. It may spend the reserve too."""
        share = self.share()
        share.is_bounded = share._is_for_region = True
        return share

    @property
    def spent(self) -> int:
        return self._account.spent

    @property
    def left(self) -> float:
        reserve = 0 if self._is_for_region else policy.RESERVED_FOR_REGIONS
        return self._account.balance - reserve if self.is_bounded else math.inf

    def allowance_for_tracing(self) -> float:
        """What the next trace may take, over all its restarts. It is 0 if none may begin."""
        if not self.is_bounded:
            return math.inf
        most = policy.tracing_allowance(self._account.wasted, self._is_for_region)
        most *= 1 if self._account.wasted else self._patience
        needed = min(max(2 * self._traced, policy.MIN_TRACING), most)
        return min(most, self.left) if self.left >= needed else 0

    def allowance_for_compiling(self) -> float:
        return min(self.left, policy.MAX_COMPILING) if self.is_bounded else math.inf

    def affords_compiling(self, work: int) -> bool:
        """Whether to begin a compile of this estimated work. One that is too large ends at once."""
        return work <= self.left or work > policy.MAX_COMPILING

    def spend(self, work: int) -> None:
        self._pending += work
        self._account.spent += work
        self._account.balance -= work * self.is_bounded

    def spend_on_trace(self, work: int) -> None:
        self._traced = work
        self.spend(work)

    def waste(self, work: int) -> None:
        """Note that some of what was spent has led to a fallback."""
        self._pending = max(self._pending - work, 0)
        self._account.wasted += work

    def conclude(self, is_compiled: bool) -> None:
        """Note what has come of a trace, and of the traces that it replaced."""
        self.waste(0 if is_compiled else self._pending)
        self._pending = 0

    def forgive(self, work: int) -> None:
        """Hold less of the waste against the next trace, as Python has this much work to do."""
        self._account.wasted = max(self._account.wasted - work, 0)

    def earn(self, work: int) -> None:
        """Pay in work that Python has done for want of compiled code."""
        self._account.balance = min(self._account.balance + work, policy.BUDGET)
        self.forgive(work)

    def earn_by_call(self, args: Arguments, kwargs: Keywords) -> None:
        """Pay in a call that runs in Python because the budget is spent."""
        arrays = (x for x in (*args, *kwargs.values()) if type(x) is np.ndarray)
        self.earn(policy.earned_by_call(sum(array.size for array in arrays)))

    def refill(self) -> None:
        """Start afresh, because the user has asked for a compile or has cleared the cache."""
        self._account.balance, self._account.wasted = policy.BUDGET, 0
