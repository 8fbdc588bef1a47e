"""Trying compiled code in a child process, before any runs here, on a platform that is unproven.

A crash there costs this process nothing. The outcome is kept in the disk cache, for this
installation, CPU and version of the system. One that may not be the platform's fault, such as a
lack of memory, holds for this process only. `runtime/self_test_cases.py` is the child's program.
"""

from __future__ import annotations

import functools
import logging
import os
import sys
from typing import NamedTuple

from tracejit.backend import compiler, resources
from tracejit.cache import installation, store
from tracejit.platforms import system
from tracejit.reasons import Note, Reason, Unavailable

logger = logging.getLogger("tracejit")

VARIABLE = "TRACEJIT_SELF_TEST"
#: The child's lines start with this mark and a word. It reports each case before running it.
MARK, TESTING, PASSED, FAILED, UNDECIDED = "self-test:", "testing", "passed", "failed", "undecided"

_PROGRAM = """
import sys
sys.path[:] = sys.argv[1:]
from tracejit.runtime import self_test_cases
self_test_cases.main()
"""
_MOST_SECONDS = 300
#: The statuses after SIGHUP, SIGINT, SIGKILL and SIGTERM, which come from outside.
_STOPPED = (-1, -2, -9, -15)


class Outcome(NamedTuple):
    #: What went wrong; empty if nothing did.
    problem: str
    #: Whether another run would end the same way.
    is_lasting: bool = True


def require_pass() -> None:
    if _is_wanted() and (problem := _problem()):
        raise Unavailable(Reason.SELF_TEST, problem)


def describe() -> str:
    """The outcome in words. This runs the test if it is due."""
    if not _is_wanted():
        return "not needed on this platform" if system.IS_PROVEN else f"skipped by {VARIABLE}"
    try:
        problem = _outcome().problem
    except Unavailable as error:
        problem = str(error)
    return f"not passed, so calls run eagerly: {problem}" if problem else "passed"


def _is_wanted() -> bool:
    if not (setting := os.environ.get(VARIABLE, "").strip().lower()):
        return not system.IS_PROVEN
    return setting not in ("0", "false", "no", "off")


@functools.cache  # so that it is run and logged once
def _problem() -> str:
    if problem := _outcome().problem:
        note = Note(Reason.SELF_TEST, problem)
        logger.warning("Calls run eagerly, since %s. %s", note.cause, note.remedy)
    return problem


def _outcome() -> Outcome:
    key = f"self-test {installation.FINGERPRINT} {compiler.fingerprint()} {system.release()}"
    if (stored := store.read(key)) is not None:
        return Outcome(stored.decode())
    resources.require_executable_memory()  # The child would be denied it too.
    logger.info("Testing compiled code on this machine. That is done once, and takes some seconds.")
    if (outcome := _run()).is_lasting:
        store.write(key, outcome.problem.encode())
    return outcome


def _interpreter() -> str | None:
    """In a frozen or embedding program, `sys.executable` would start that program again."""
    if getattr(sys, "frozen", False):
        return None
    if "python" in os.path.basename(sys.executable or "").lower():
        return sys.executable
    path = os.path.join(sys.exec_prefix, system.INTERPRETER)
    return path if os.path.isfile(path) else None


def _run() -> Outcome:
    import subprocess

    if (python := _interpreter()) is None:
        return Outcome("this program has no Python interpreter to run it with", is_lasting=False)
    home = os.path.abspath(os.path.join(__file__, *[os.pardir] * 3))  # The program may have moved.
    paths = [path for path in (*sys.path, home) if isinstance(path, str)]
    variables = {k: v for k, v in os.environ.items() if not k.startswith("TRACEJIT_")}
    try:
        child = subprocess.run(
            [python, "-c", _PROGRAM, *paths],
            input=b"",
            capture_output=True,
            env=variables | {VARIABLE: "0"},
            timeout=_MOST_SECONDS,
            **system.DETACHED,
        )
    except subprocess.TimeoutExpired as error:
        word, case = _last_report(error.stdout or b"")
        return Outcome(f"it hung in {case}" if case else "it hung", is_lasting=word == TESTING)
    except (OSError, ValueError, RuntimeError) as error:  # An audit hook may refuse.
        return Outcome(f"it could not be started ({error})", is_lasting=False)
    word, text = _last_report(child.stdout)
    if word == TESTING:
        problem = f"it crashed in {text}, with status {child.returncode}"
        return Outcome(problem, is_lasting=child.returncode not in _STOPPED)
    if not word:
        last_words = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        return Outcome(f"it did not start ({last_words or child.returncode})", is_lasting=False)
    return Outcome(text, is_lasting=word != UNDECIDED)


def _last_report(output: bytes) -> tuple[str, str]:
    lines = [x for x in output.decode(errors="replace").splitlines() if x.startswith(MARK)]
    word, _, text = (lines or [""])[-1].removeprefix(MARK).strip().partition(" ")
    return word, text
