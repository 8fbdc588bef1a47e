"""What passes between the runner and its pytest processes: a job, and a log of results."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from tools.parity.suites import Suite

#: The environment variable that holds the job.
JOB_VARIABLE = "TRACEJIT_PARITY_JOB"
#: The outcome of a test that is running, or whose process has died.
STARTED = "started"


@dataclass(frozen=True)
class Job:
    """One suite, in one mode."""

    suite: Suite
    is_jitted: bool
    log: str
    count: int
    seed: int = 0
    #: A pattern that the tests' ids must contain.
    only: str = ""
    #: The CPU seconds that one test may take.
    timeout: float = 15
    #: No test is begun after this reading of `time.time`.
    deadline: float = float("inf")

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Job:
        fields = json.loads(text)
        return cls(**fields | {"suite": Suite(**fields["suite"])})


@dataclass
class Result:
    test: str
    #: "passed", "failed", "skipped", "timeout", "hang", "crash" or `STARTED`.
    outcome: str = STARTED
    detail: str = ""
    warnings: list[str] = field(default_factory=list)
    #: A description of each value that was given to one of NumPy's assertions.
    asserted: list[str] = field(default_factory=list)
    #: The compiler faults that were logged, and the causes of graph breaks and fallbacks.
    faults: list[str] = field(default_factory=list)
    causes: list[str] = field(default_factory=list)
    #: Some fields of `tracejit.stats()`.
    counts: dict[str, int] = field(default_factory=dict)
    cpu_seconds: float = 0.0


class Log:
    """A file with a result on each line. A test's last line stands."""

    def __init__(self, path: str) -> None:
        self._path, self._end = Path(path), Path(f"{path}.complete")

    def add(self, result: Result) -> None:
        with self._path.open("a") as file:
            print(json.dumps(asdict(result)), file=file)

    def read(self) -> dict[str, Result]:
        lines = self._path.read_text().splitlines() if self._path.exists() else []
        results = (Result(**json.loads(line)) for line in lines)
        return {result.test: result for result in results}

    @property
    def is_complete(self) -> bool:
        return self._end.exists()

    def mark_complete(self) -> None:
        self._end.touch()
