"""Comparing a suite's plain results with its jitted ones."""

from __future__ import annotations

import collections
from collections.abc import Mapping
from dataclasses import dataclass, field

from tools.parity.records import Result
from tools.parity.suites import excuse


def difference(plain: Result, jitted: Result) -> str:
    """How a test that passes plainly went otherwise when jitted, or "" if it did not."""
    if jitted.outcome != "passed":
        last_line = jitted.detail.strip().rpartition("\n")[2]
        return f"{jitted.outcome} {last_line}".strip()
    # The numbers differ where the tracer sees through a helper in NumPy's own package.
    if len(plain.asserted) == len(jitted.asserted):
        for expected, found in zip(plain.asserted, jitted.asserted, strict=True):
            if found != expected:
                return f"an assertion was given {found}, not {expected}"
    before, after = set(plain.warnings), set(jitted.warnings)
    # The contract lets a floating-point warning go missing.
    lost = sorted(x for x in before - after if not x.endswith(" encountered"))
    new = sorted(after - before)
    return f"warnings: lost {lost}, new {new}" if lost or new else ""


@dataclass
class Comparison:
    #: The suite's row of the table.
    counts: collections.Counter[str] = field(default_factory=collections.Counter)
    #: A line for each difference outside the contract, each compiler fault and each time-out.
    findings: list[str] = field(default_factory=list)
    causes: collections.Counter[str] = field(default_factory=collections.Counter)

    @property
    def is_clean(self) -> bool:
        return bool(self.counts["tests"]) and not self.counts["differ"] + self.counts["faults"]

    def add(self, plain: Result, jitted: Result) -> None:
        self.counts.update(jitted.counts, tests=1)
        self.counts["plain_cpu"] += round(1000 * plain.cpu_seconds)
        self.counts["jit_cpu"] += round(1000 * jitted.cpu_seconds)
        self.causes.update(jitted.causes)
        for fault in jitted.faults:
            self._note("faults", jitted.test, fault.rpartition("\n")[2])
        if jitted.outcome == "timeout":
            self._note("timeouts", jitted.test, "")
        elif found := difference(plain, jitted):
            if jitted.outcome in ("crash", "hang") or excuse(jitted.test) is None:
                self._note("differ", jitted.test, found)
            else:
                self.counts["allowed"] += 1

    def _note(self, column: str, test: str, text: str) -> None:
        self.counts[column] += 1
        self.findings.append(f"{column}: {test} {text[:200]}".rstrip())


def compare(plain: Mapping[str, Result], jitted: Mapping[str, Result]) -> Comparison:
    """Only tests that pass plainly count."""
    comparison = Comparison()
    for test, result in plain.items():
        if result.outcome == "passed" and test in jitted:
            comparison.add(result, jitted[test])
    return comparison
