"""When a spot is compiled, entered or left alone.

Each figure is in nanoseconds of plain Python, as `work.py` estimates them from counts. The clock is
never read, because compiled code may differ from NumPy in the last bit.
"""

#: What a compile costs, roughly. Without a decorator, a spot has to do this much work first.
COMPILE = 200_000_000
#: The same with importing the compiler. Under `auto`, a spot that has this much ahead of it is hot.
FIRST_COMPILE = 1_000_000_000
#: Its work so far is taken as a sample of what it has ahead, once that is this much.
GLANCE = 20_000_000
#: Under `auto`, a spot's prospects are judged when it is hot, or has this count.
JUDGED_AT = 256
#: Beside a step that needs Python, it needs so many operators on numbers, or one on arrays.
OPERATORS_BESIDE_PYTHON = 20
#: The object compiler gains less than the tracer, so under `auto` its spots' work counts for less.
OBJECT_SHARE = 0.5
#: The work in CPython after which a jitted function's calls are offered to it whole: if none of its
#: loops has been compiled, and if some have.
OBJECT_CALL, OBJECT_CALL_AFTER_REGIONS = 12_000_000, 100_000_000
#: A region is offered to it too, if its trace leaves this much of each run to a loop in Python.
PYTHON_BOUND = 500_000
#: None is, if its callees and inner loops do this share of its work on long arrays.
BULK_SHARE = 0.6
#: Under a decorator, a recursive function is hot after so many calls.
RECURSIVE_CALLS = 256
#: Any other spot there needs only this much, for each call so far of the jitted function.
HOT = 1_000_000
#: While the budget is spent, a hot spot pays its work in each time that it has done this much.
SAVING = 10_000_000
#: Work that a loop's iterator still promises counts for less, since the loop may end early.
PROMISED_SHARE = 0.5
#: A function without a loop gets its counters after so many calls.
DORMANT_CALLS = 8
#: A spot is looked at each time that its count has grown so many times.
GROWTH = 16

#: A spot that does less than this each time it is reached defers to the loop or function around it,
#: and waits for it while it does this much more work.
LONG = 50_000_000
#: A loop or function has to repeat so often to be worth deferring to.
MANY_TRIPS = 8
#: A loop of so many iterations hardly misses one that CPython runs.
TRIPS_TO_SPARE_ONE = 100

#: Stopping a frame, running a region and resuming the frame. A shorter loop stays in Python.
ENTRY = 25_000
SHORTEST_LOOP = 3 * ENTRY
#: Copying one item of a list for a kernel, which a loop pays for even if it ends early.
LIST_ITEM = 50
#: Where nothing tells how long a loop will run, CPython tries it after so many entries at most.
ENTRIES_PER_TRIAL = 32
#: Getting from a function's watched frame to its compiled code.
CALL_ENTRY = 500
#: A function that does less cannot repay its guards.
SHORTEST_FUNCTION = 1_000
#: Nor can the statements between two yields repay being called as a function.
SHORTEST_STRETCH = 4_000
#: Asking whether to enter a compiled loop, an exit from one, and a call that no trace accepts.
VISIT, EXIT, MISS = 1_500, 130_000, 10_000
#: What a loop may lose to those before it is held back. Successful entries restore this.
CREDIT = 64 * EXIT
#: When it is held back, CPython does so many times the work of an attempt before the next one.
BACKOFF = 20
#: Counting slows an iteration that does less than this by 5% or more. Such a loop is left alone
#: once it has been held back so many times in a row.
LIGHT_ITERATION, MAX_HOLD_BACKS = 500, 32
#: How many times a function is traced for new arguments, before it is left alone.
MAX_FUNCTION_TRACES = 8

#: Callees stay watched only if each call leads to this much counted work. So many calls are judged.
WATCHED_CALL, CALLS_PER_VERDICT = 10_000, 128
#: One that is called again and again is cheaper to watch, and needs this if it may be compiled.
REPEATED_CALL = 2_500
#: The first verdict waits until even very short calls have done enough work to be hot.
CALLS_BEFORE_VERDICTS = 1024
#: The like of `WATCHED_CALL` for a jitted function that runs watched.
WATCHED_JITTED_CALL, JITTED_CALLS_PER_VERDICT = 50_000, 16
#: A call that has entered a region needs a few more frames. So many may be nested.
MAX_NESTED = 6
#: Entering and leaving one needs so many for a moment. With less room, a loop stays in Python.
FRAMES_TO_ENTER = 32

#: How often a function or a loop runs in the evaluator to show its types.
MAX_LEARNING_RUNS = 4


def hot(calls: int | None) -> int:
    """The work that makes a spot hot, after so many calls of a jitted function, or without one."""
    return COMPILE if calls is None else min(HOT * max(calls, 1), COMPILE)
