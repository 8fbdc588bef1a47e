"""The thread pool: `i32 tj_parallel(ptr task, ptr context, i64 tasks, i64 max_threads)`.

It runs `i32 task(ptr context, i64 index)` for each index below `tasks` and returns the OR
of the results; after a nonzero one the rest may be skipped. Workers compute in the caller's
floating-point mode, and their flags are merged into the caller's. A `max_threads` of 0 means
`threads.default_count()`. Where the system cannot spare that many threads, fewer do the work.
Nested or concurrent calls run serially. The GIL is neither needed nor released. On Ctrl-C
the first word of `context` is set to 1, which asks tasks that take long to give up.

Tasks are grouped into batches, and each thread, the caller included, has a *share*: a
range of batches packed into one word. It takes its own from one end, which keeps the
same rows on the same core from sweep to sweep, and then others' from the other end. The ends
change places with each job, which so starts on the rows that the last one has left in cache.

Waking a sleeper is a system call. So the caller wakes two workers, and each of those two more.

The caller waits for batches, not for workers, so one that wakes late may find the job
gone or replaced. That is safe because a worker reads the job only after claiming a batch,
and a job cannot end while a batch is unreported.

`docs/dev/memory-ordering.md` says why each atomic access is strong enough.
"""

from __future__ import annotations

import ctypes
import functools

from tracejit.backend import resources, symbols, threads
from tracejit.backend.builder import Function, Module, Reg
from tracejit.backend.native import blas_threads, doorbell, modes
from tracejit.backend.native.system import (
    LINE,
    acquire,
    flush_pipeline,
    process_state,
    release,
    replace,
    update,
)
from tracejit.platforms import calls, forks

_STATE, _REPORTER = "tracejit.pool", "tracejit.pool.reporter"
#: The bit of the result that says a poll has asked the job to stop.
INTERRUPTED = 4
#: Added to `max_threads`: use BLAS's threads if they can be had. The tasks must not call BLAS.
BESIDE_BLAS = 1 << 62
#: Added likewise: the second word of `context` is a lookout, with which the caller may poll.
MAY_POLL = 1 << 61
#: Added likewise: the job would be over by the time that a sleeping worker had joined it.
SHORT = 1 << 60

# Words of the state. Each group has its own cache line, by who writes it and when.
_BUSY, _DEFAULT_THREADS, _STARTED, _START_FAILED, _CLAIMED = range(0, 40, 8)
_LAST_ALONE, _TASKS_ALONE, _BACKWARD = range(40, 64, 8)
_TASK, _CONTEXT, _TASKS, _BATCH_SIZE, _RESULT, _FLAGS, _MODE = range(LINE, LINE + 56, 8)
_UNREPORTED = 2 * LINE
_BELLS = 3 * LINE
_STATE_SIZE = _BELLS + threads.MAX_THREADS * doorbell.SIZE

# A share is `first | end << 16 | backward << 32 | threads << 33`. Holding the job's thread count
# stops a late worker from joining a job that is meant for fewer.
_END_SHIFT, _BACKWARD_SHIFT, _THREADS_SHIFT = 16, 32, 33
_MAX_BATCHES = 0xFFFF

# A worker that shares its core gives way between jobs, before its time slice ends.
# Preempted inside a job, it would keep the caller waiting for a whole slice.
_YIELD_NANOSECONDS = 1_800_000

_STACK_BYTES = 8 << 20

#: The tasks in a run of short jobs after which the workers are woken for the rest.
_TASKS_BEFORE_WAKING = 16


def build(module: Module) -> None:
    doorbell.build(module)
    _build_run(module.function("run", "i32", ["ptr", "ptr", "i64", "i64"]))
    _build_drain(module.function("drain", "i64", ["i64", "i64"]))
    _build_serve(module.function("serve", "void", ["i64"]))
    _build_borrowed(module.function("borrowed", "void", ["ptr"]))
    _build_worker(module.function("worker", "ptr", ["ptr"]))
    _build_say_why(module.function("say_why", "i32", ["ptr"]))
    _build_start(module.function("start", "void", ["i64"]))
    _build_parallel(
        module.function("tj_parallel", "i32", ["ptr", "ptr", "i64", "i64"], public=True)
    )


@functools.cache
def create_state() -> None:
    blas_threads.create_state()
    state = process_state(_STATE, _STATE_SIZE)
    symbols.define(_REPORTER, id(threads.log_shortage))

    def reset() -> None:
        ctypes.memset(state, 0, _STATE_SIZE)
        ctypes.c_int64.from_address(state + _DEFAULT_THREADS).value = threads.default_count()

    reset()
    # A child has none of the workers, and may have inherited a job half done.
    forks.register_at_fork(after_in_child=reset)


def _field(fn: Function, offset: int) -> Reg:
    return fn.offset(fn.symbol(_STATE), offset)


def _bell(thread: Reg) -> Reg:
    """The address of a thread's doorbell. The caller is thread 0."""
    return thread.fn.offset(_field(thread.fn, _BELLS), thread * doorbell.SIZE)


def _share(thread: Reg) -> Reg:
    return thread.fn.offset(_bell(thread), doorbell.SPARE)


def _build_run(fn: Function) -> None:
    """Run a range of tasks, as far as the first nonzero result."""
    task, context, first, end = fn.parameters
    with fn.count(first, end) as index:
        result = fn.call(task, "i32", context, index)
        with fn.when(fn.icmp("ne", result, 0), rare=True):
            fn.ret(result)
    fn.ret(fn.const("i32", 0))


def _build_drain(fn: Function) -> None:
    """Claim and run batches until every share is empty. Return how many."""
    me, team = fn.parameters
    claimed = fn.variable(me.like(0))
    with fn.count(me, me + team) as place:
        share = _share(fn.select(fn.icmp("slt", place, team), place, place - team))
        again = fn.label()
        fn.begin(again)
        word = acquire(share)
        first, end = word & _MAX_BATCHES, (word >> _END_SHIFT) & _MAX_BATCHES
        with fn.when(fn.icmp("slt", first, end) & fn.icmp("slt", me, word >> _THREADS_SHIFT)):
            is_backward = fn.convert("trunc", word >> _BACKWARD_SHIFT, "i1")
            takes_first = fn.icmp("eq", place, me) ^ is_backward
            rest = fn.select(takes_first, word + 1, word - (1 << _END_SHIFT))
            with fn.when(replace(share, word, rest)):
                fn.store(fn.load(claimed, "i64") + 1, claimed)
                _run_batch(fn, fn.select(takes_first, first, end - 1))
            fn.jump(again)
    fn.ret(fn.load(claimed, "i64"))


def _run_batch(fn: Function, batch: Reg) -> None:
    with fn.when(fn.icmp("eq", acquire(_field(fn, _RESULT)), 0)):
        task, context = (fn.load(_field(fn, offset), "ptr") for offset in (_TASK, _CONTEXT))
        tasks, size = (fn.load(_field(fn, offset), "i64") for offset in (_TASKS, _BATCH_SIZE))
        modes.adopt(fn.load(_field(fn, _MODE), "i64"))
        flush_pipeline(fn)  # Another core has written the task's code, perhaps over older code.
        first = batch * size
        end = fn.intrinsic("umin", first + size, tasks)
        _merge(fn.call("run", "i32", task, context, first, end), _RESULT)


def _merge(bits: Reg, offset: int) -> None:
    fn = bits.fn
    with fn.when(fn.icmp("ne", bits, 0), rare=True):
        update("or", _field(fn, offset), fn.convert("zext", bits, "i64"))


def _report(claimed: Reg) -> Reg:
    """Count batches as done; true if they were the job's last."""
    fn = claimed.fn
    return fn.icmp("eq", update("sub", _field(fn, _UNREPORTED), claimed), claimed)


def _build_serve(fn: Function) -> None:
    """Write the function with which a worker takes part in one job."""
    (me,) = fn.parameters
    claimed = fn.call("drain", "i64", me, acquire(_share(me)) >> _THREADS_SHIFT)
    with fn.when(fn.icmp("ne", claimed, 0)):
        _merge(fn.call("tj_take_flags", "i32"), _FLAGS)
        with fn.when(_report(claimed)):
            caller = _bell(me.like(0))
            doorbell.ring(caller)
            doorbell.fence(fn)
            doorbell.wake(caller)
    fn.ret()


def _wake_next(me: Reg, team: Reg) -> None:
    """Wake this thread's two children, in a binary tree of the team."""
    with me.fn.count(me * 2 + 1, me.fn.intrinsic("smin", me * 2 + 3, team)) as child:
        doorbell.wake(_bell(child))


def _build_worker(fn: Function) -> None:
    me = fn.convert("ptrtoint", fn.parameters[0], "i64")
    fn.call("tj_take_flags", "i32")  # Clear those inherited from the creating thread.
    forever, last_yield = fn.label(), fn.variable(me.like(0))
    fn.begin(forever)
    seen = doorbell.count(_bell(me))
    doorbell.fence(fn)
    _wake_next(me, acquire(_share(me)) >> _THREADS_SHIFT)
    fn.call("serve", "void", me)
    with fn.when(
        fn.icmp("sgt", calls.nanoseconds(fn) - fn.load(last_yield, "i64"), _YIELD_NANOSECONDS)
    ):
        calls.give_way(fn)
        fn.store(calls.nanoseconds(fn), last_yield)
    doorbell.wait(_bell(me), seen, polite=True)
    fn.jump(forever)


def _build_borrowed(fn: Function) -> None:
    """Write the function that each borrowed BLAS thread runs, and the caller too."""
    me = fn.convert("ptrtoint", fn.parameters[0], "i64")
    with fn.when(fn.icmp("eq", me, 0)):
        claimed = fn.call("drain", "i64", me, acquire(_share(me)) >> _THREADS_SHIFT)
        fn.store(claimed, _field(fn, _CLAIMED))
        fn.ret()
    fn.call("tj_take_flags", "i32")
    own_mode = modes.current(fn)
    fn.call("serve", "void", me)
    modes.adopt(own_mode)  # BLAS gets its thread back in the same mode.
    fn.ret()


def _build_say_why(fn: Function) -> None:
    """Write a callback for `Py_AddPendingCall`, which logs that threads could not be started."""
    result = fn.call("PyObject_CallNoArgs", "ptr", fn.parameters[0])
    fn.call("Py_DecRef", "void", result)
    fn.ret(fn.convert("sext", fn.icmp("eq", result, fn.const("ptr", 0)), "i32"))


def _build_start(fn: Function) -> None:
    """Bring the pool up to a number of threads, or as near as the system allows."""
    (wanted,) = fn.parameters
    failed, done = fn.label(), fn.label()
    with calls.starting_threads(fn, _STACK_BYTES) as start:
        with fn.count(fn.load(_field(fn, _STARTED), "i64"), wanted) as thread:
            doorbell.initialise(_bell(thread))
            with fn.when(fn.icmp("ne", thread, 0)):
                with fn.when(~calls.has_addresses(thread * resources.ROOM_PER_THREAD)):
                    fn.jump(failed)
                with fn.when(~start(fn.symbol("worker"), fn.convert("inttoptr", thread, "ptr"))):
                    fn.jump(failed)
            fn.store(thread + 1, _field(fn, _STARTED))
        fn.jump(done)
        fn.begin(failed)
        fn.store(wanted.like(1), _field(fn, _START_FAILED))
        # This thread may not hold the GIL, so the interpreter is asked to log it later.
        fn.call("Py_AddPendingCall", "i32", fn.symbol("say_why"), fn.symbol(_REPORTER))
        fn.begin(done)
    fn.ret()


def _build_parallel(fn: Function) -> None:
    task, context, tasks, setting = fn.parameters
    zero, max_threads = tasks.like(0), setting & ~(BESIDE_BLAS | MAY_POLL | SHORT)
    serial, contend, launch = fn.label(), fn.label(), fn.label()
    default = fn.load(_field(fn, _DEFAULT_THREADS), "i64")
    wanted = fn.select(fn.icmp("sgt", max_threads, 0), max_threads, default)
    wanted = fn.intrinsic("smin", fn.intrinsic("smin", wanted, threads.MAX_THREADS), tasks)
    fn.branch(fn.icmp("sgt", wanted, 1), contend, serial)
    fn.begin(contend)
    fn.branch(replace(_field(fn, _BUSY), zero, zero.like(1)), launch, serial)

    fn.begin(serial)
    fn.ret(fn.call("run", "i32", task, context, zero, tasks))

    fn.begin(launch)
    is_own_job = fn.icmp("eq", setting & (SHORT | BESIDE_BLAS), SHORT)
    must_wake = doorbell.is_asleep(_bell(zero.like(1)))
    with fn.when(is_own_job & must_wake, rare=True), fn.when(_is_isolated(tasks)):
        release(0, _field(fn, _BUSY))
        fn.jump(serial)
    is_short = fn.icmp("slt", fn.load(_field(fn, _STARTED), "i64"), wanted)
    may_start = fn.icmp("eq", fn.load(_field(fn, _START_FAILED), "i64"), 0)
    with fn.when(is_short & may_start, rare=True):
        fn.call("start", "void", wanted)
    team = fn.intrinsic("smin", wanted, fn.load(_field(fn, _STARTED), "i64"))
    seen = doorbell.count(_bell(zero))
    _publish(fn, task, context, tasks, team)
    claimed = _take_part(fn, team, fn.icmp("ne", setting & BESIDE_BLAS, 0))
    # With nothing to report, the caller cannot be last, and some worker will ring.
    with fn.when(~_report(claimed) | fn.icmp("eq", claimed, 0)):
        _wait_for_workers(fn, context, seen, fn.icmp("ne", setting & MAY_POLL, 0))
    result, flags = (fn.convert("trunc", acquire(_field(fn, f)), "i32") for f in (_RESULT, _FLAGS))
    release(0, _field(fn, _BUSY))
    fn.call("tj_raise_flags", "void", flags)
    fn.ret(result)


def _is_isolated(tasks: Reg) -> Reg:
    """Count a short job, and tell whether those that closely follow one another are still few."""
    fn = tasks.fn
    now, last, count = calls.nanoseconds(fn), _field(fn, _LAST_ALONE), _field(fn, _TASKS_ALONE)
    follows = fn.icmp("slt", now - fn.load(last, "i64"), doorbell.SPIN_NANOSECONDS)
    earlier = fn.select(follows, fn.load(count, "i64"), 0)
    fn.store(earlier + tasks, count)
    fn.store(now, last)
    return fn.icmp("slt", earlier, _TASKS_BEFORE_WAKING)


def _take_part(fn: Function, team: Reg, is_beside_blas: Reg) -> Reg:
    """Wake the workers and work beside them. Returns how many batches the caller ran."""
    zero, one, claimed = team.like(0), team.like(1), _field(fn, _CLAIMED)
    fn.store(team.like(-1), claimed)
    with fn.when(is_beside_blas):
        blas_threads.borrow(fn, team, fn.symbol("borrowed"))
    with fn.when(fn.icmp("slt", fn.load(claimed, "i64"), 0)):
        with fn.count(one, team) as place:  # Children first, so that none is woken in vain.
            doorbell.ring(_bell(team - place))
        doorbell.fence(fn)
        _wake_next(zero, team)
        fn.store(fn.call("drain", "i64", zero, team), claimed)
    return fn.load(claimed, "i64")


def _wait_for_workers(fn: Function, context: Reg, seen: Reg, may_poll: Reg) -> None:
    """Wait for the job to end. Only the caller can notice Ctrl-C, so it polls meanwhile."""
    bell, again = _bell(seen.like(0)), fn.label()
    fn.begin(again)
    doorbell.wait(bell, seen, polite=False)
    with fn.when(fn.icmp("eq", doorbell.count(bell), seen), rare=True):
        with fn.when(may_poll):
            lookout = fn.load(fn.offset(context, 1, "i64"), "ptr")
            with fn.when(fn.icmp("ne", fn.call("tj_poll", "i32", lookout), 0)):
                _merge(fn.const("i32", INTERRUPTED), _RESULT)
                release(1, context)
        fn.jump(again)


def _publish(fn: Function, task: Reg, context: Reg, tasks: Reg, team: Reg) -> None:
    """Describe the job, and deal out the shares."""
    zero = tasks.like(0)
    size = fn.binary("udiv", tasks - 1, _MAX_BATCHES) + 1
    batches = fn.binary("udiv", tasks - 1, size) + 1
    job = {_TASK: task, _CONTEXT: context, _TASKS: tasks, _BATCH_SIZE: size}
    job[_MODE] = modes.current(fn)
    for offset, value in {**job, _RESULT: zero, _FLAGS: zero, _UNREPORTED: batches}.items():
        fn.store(value, _field(fn, offset))
    fn.store(backward := fn.load(_field(fn, _BACKWARD), "i64") ^ 1, _field(fn, _BACKWARD))
    common = backward << _BACKWARD_SHIFT | team << _THREADS_SHIFT
    with fn.count(zero, team) as thread:
        first, end = (fn.binary("udiv", batches * edge, team) for edge in (thread, thread + 1))
        release(first | end << _END_SHIFT | common, _share(thread))
