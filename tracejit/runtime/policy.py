"""When to trace, compile, rest or fall back.

Each decision is a pure function of options and counts, and each threshold is named here.
`dispatcher.py` and `cached_trace.py` keep the counts and act on the answers. No answer can change a
result, since the plain function and compiled code behave alike: only speed is at stake.

The estimate of whether a program beats the plain function is in `passes/gain.py`.
"""

from __future__ import annotations

import enum

from tracejit import tuning
from tracejit.runtime.options import Options

# What the options allow


def may_decline(options: Options) -> bool:
    """Whether we may silently leave a call to Python because compiling it is not worthwhile."""
    return options.has_plain_function and not options.strict


def is_automatic(options: Options) -> bool:
    """Whether the user has not asked for compiled code, by `hot` or `strict`.

    The plain function then runs wherever it would be faster, and under a debugger.
    """
    return may_decline(options) and options.hot is None


# The budget of one function (`budget.py`), in work

#: For all its tracing and compiling, and the part that only loops compiled alone may spend.
BUDGET, RESERVED_FOR_REGIONS = 2900 * tuning.MILLISECOND, 400 * tuning.MILLISECOND
#: For one trace with its restarts, at most and at least.
MAX_TRACING, MIN_TRACING = 340 * tuning.MILLISECOND, 50 * tuning.MILLISECOND
#: Under `hot` it may take so many times as much, until a trace has fallen back.
PATIENCE_IF_ASKED = 4
#: For traces that fall back, in all. What they take is missing from later traces' allowances.
MAX_WASTE = 450 * tuning.MILLISECOND
#: For a region's trace until twice that has been wasted. Few numeric loops need more.
MIN_REGION_TRACING = 130 * tuning.MILLISECOND
#: For compiling one trace. A function's first trace always has this much left.
MAX_COMPILING = BUDGET - RESERVED_FOR_REGIONS - MAX_TRACING


def tracing_allowance(wasted: int, is_for_region: bool) -> int:
    """What a trace may take, after so much was `wasted` on others."""
    least = MIN_REGION_TRACING if is_for_region and wasted < 2 * MAX_WASTE else MIN_TRACING
    return min(max(MAX_WASTE - wasted, least), MAX_TRACING)


def earned_by_call(elements: int) -> int:
    """A low estimate of the work of a call in Python, whose arrays have so many elements."""
    return 20 * tuning.MICROSECOND + 8 * tuning.NUMPY_ELEMENT * elements


# When to trace

#: The size of a function's trace cache. The least recently used trace is evicted.
MAX_TRACES = 32
#: How often a function's traces may be replaced because a run revealed a type or broke a guess.
MAX_REPLACEMENTS = 12
#: How many values of each class a driver reports from each place whose type is unknown.
SAMPLES_PER_SITE = 64
#: Tracing backs off after this many traces, or once this many cached traces are fallbacks.
FREE_TRACES, MAX_FALLBACKS = 4 * MAX_TRACES, 8
#: The misses skipped at the first step of backing off, and how often that number may double.
FIRST_BACKOFF, MAX_DOUBLINGS = 16, 23


def may_replace(replacements: int) -> bool:
    """Whether to trace again with what a run revealed, having done so `replacements` times."""
    return replacements < MAX_REPLACEMENTS


def repays_retracing(observations: int, size: int) -> bool:
    """Whether a compiled trace meets values of unknown type often enough, or large enough."""
    return observations >= SAMPLES_PER_SITE or size >= tuning.LARGE_ARRAY


def retraces_too_often(traces_made: int) -> bool:
    return traces_made > FREE_TRACES


def misses_to_skip(traces_made: int, fallbacks: int) -> int:
    """How many cache misses run in Python, untraced, before the next one is traced."""
    excess = max(traces_made - FREE_TRACES, fallbacks - MAX_FALLBACKS + 1)
    return FIRST_BACKOFF << min(excess - 1, MAX_DOUBLINGS) if excess > 0 else 0


# When to compile

#: The calls that run in Python before a light trace is compiled, unless `hot` is given.
DEFAULT_HOT = 1
#: A kernel's arrays are tested for overlap in pairs, so more would take seconds to compile.
MAX_KERNEL_ARRAYS = 256


def is_hot(
    options: Options,
    cold_calls: int,
    *,
    can_return: bool = True,
    is_replacement: bool = False,
    is_heavy: bool = False,
    is_cheap_to_compile: bool = False,
) -> bool:
    """Whether to compile a trace now that `cold_calls` of its calls have run in Python.

    A replacement takes over from a trace that was hot. A heavy trace has a loop or a large array,
    so one call may repay compiling it. A gradient's trace that cannot return only reveals a type.
    """
    if not (can_return or options.has_plain_function):
        return False
    if is_replacement:
        return True
    if options.hot is not None:
        return cold_calls >= options.hot
    return is_heavy or is_cheap_to_compile or cold_calls >= DEFAULT_HOT


def options_for_region(options: Options) -> Options:
    """The options of a region. Its call has begun, so `strict` cannot refuse it."""
    return Options(fastmath=options.fastmath, threads=options.threads, cache=options.cache)


# When to give short calls a shortcut (`shortcuts/`)

#: The calls before one is reviewed. The wait doubles while reviews change nothing, up to a limit.
CALLS_BEFORE_REVIEW, MOST_CALLS_BEFORE_REVIEW = 200, 20_000
#: The calls that a trace must have served by itself, for a review to judge it.
RUNS_BEFORE_VERDICT = 32
#: One call in so many passes the shortcuts by. It is a prime, so that each signature gets its turn.
CALLS_PER_SAMPLE = 251
#: The most combinations of classes and keywords for which a function is settled.
MAX_SETTLED = 16
#: After so many rests, a trace's calls are settled for the length of each further one.
RESTS_BEFORE_SETTLING = 3


def next_wait(wait: int) -> int:
    """The calls until the next review. No cycle of signatures keeps in step with these."""
    return 2 * wait + 1 if wait < MOST_CALLS_BEFORE_REVIEW else wait + 1


def largest_settled(size: int) -> int:
    """How large an argument may be and still skip the guards, if one of `size` gains nothing."""
    return max(8 * size, 64)


# When to rest

#: A trace's exits are judged each time that there have been this many.
EXITS_PER_VERDICT = 9
#: The compiled calls needed to repay one exit. An exit takes as long as several light calls, but
#: at most doubles a heavy one.
CALLS_PER_LIGHT_EXIT, CALLS_PER_HEAVY_EXIT = 8, 1.25
#: The calls that run in Python during a first rest. Each rest in a row is twice as long.
FIRST_REST = 256


class ExitVerdict(enum.Enum):
    #: The calls that did not exit have paid for those that did.
    RARE = enum.auto()
    #: Exits are frequent, but the work done before each is kept. The user is told.
    TOLERATED = enum.auto()
    #: Exits cost more than the trace saves, so it rests.
    WASTEFUL = enum.auto()


def judge_exits(exits: int, calls: int, is_heavy: bool, starts_afresh: bool) -> ExitVerdict:
    """Judge `exits` among `calls`. With `starts_afresh`, CPython redoes each whole call."""
    if calls >= exits * (CALLS_PER_HEAVY_EXIT if is_heavy else CALLS_PER_LIGHT_EXIT):
        return ExitVerdict.RARE
    return ExitVerdict.TOLERATED if is_heavy and not starts_afresh else ExitVerdict.WASTEFUL


def rest_length(earlier_rests: int) -> int:
    """How many calls a trace leaves to Python, after so many rests in a row."""
    return FIRST_REST << earlier_rests
