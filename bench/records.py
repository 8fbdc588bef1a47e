"""What the benchmark asks of a child process, and what it gets back."""

from dataclasses import dataclass
from typing import Literal

from bench.programs import Program

Status = Literal["ok", "wrong", "failed", "crashed", "timeout"]


@dataclass(frozen=True)
class Settings:
    scale: float = 1.0
    repeats: int = 7
    timeout: float = 120.0
    #: Skip the memory and warm-cache runs.
    quick: bool = False
    #: Skip the memory runs, and report what tracing, compiling and loading cost.
    startup: bool = False
    #: Count the process's CPU time, on all its threads, in place of the time that passes.
    cpu_time: bool = False


@dataclass(frozen=True)
class Job:
    program: Program
    configuration: str
    settings: Settings
    first_call_only: bool = False


@dataclass(frozen=True)
class Work:
    """What tracejit did during some calls. The counts leave out what came from the disk cache."""

    seconds: float
    traces: int
    kernels: int

    @property
    def is_new(self) -> bool:
        return bool(self.traces or self.kernels)


@dataclass
class Measurement:
    """One program under one engine, beside NumPy in the same process."""

    configuration: str
    status: Status = "ok"
    detail: str = ""
    seconds: float | None = None
    numpy_seconds: float | None = None
    first_call_seconds: float | None = None
    warm_first_call_seconds: float | None = None
    peak_bytes: int | None = None
    numpy_peak_bytes: int | None = None
    #: For tracejit alone: whether every timed call ran compiled code, and the time spent
    #: compiling, which a small program puts off until its second call.
    compiled: bool | None = None
    compile_seconds: float | None = None
    #: Its work in the first call, in all later ones, and in the first call of a second process.
    first_work: Work | None = None
    later_work: Work | None = None
    warm_work: Work | None = None

    @property
    def speedup(self) -> float | None:
        if self.status != "ok" or not self.seconds or not self.numpy_seconds:
            return None
        return self.numpy_seconds / self.seconds


@dataclass(frozen=True)
class Row:
    """One program's measurements, by engine."""

    program: Program
    engines: dict[str, Measurement]
