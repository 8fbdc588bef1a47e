"""`i32 tj_poll(ptr lookout)` lets signal handlers and other threads run.

A *lookout* is the polling state of one call of a kernel. About every 20 ms, on the thread that made
the call, `tj_poll` takes a *look*: it takes the GIL, runs the signal handlers that are due, and
asks the lookout's callback whether the values that the loop read from Python are unchanged. It
returns nonzero, and the loop must stop, if one has changed or an exception is pending. It leaves
the floating-point flags alone. A loop with pending stores first asks `tj_look_is_due`, and makes
them if it is.

A loop must also stop if a handler writes to an array that was read ahead of the loop, or it would
mix old elements with the handler's other changes. So if the program has handlers of its own, those
arrays are hashed before and after the handlers run, and large ones make the looks rarer.
"""

from __future__ import annotations

from collections.abc import Sequence

from tracejit.backend.builder import Function, Module, Reg
from tracejit.ir.python.interrupts import POLL_SECONDS
from tracejit.platforms import calls

# The words of a lookout. The callback is given the kernel's own arguments.
_THREAD, _NEXT_LOOK, _PATIENCE, _CALLBACK, _ARGUMENTS, _COUNT = range(6)
# These describe the arrays that were read ahead, and say whether the last look had to hash them.
_EXTENTS, _EXTENT_COUNT, _BYTES, _IS_HASHING, _WORDS = range(6, 11)

#: Hashing so many bytes takes about 1% of the time between two polls. More are hashed less often.
BYTES_PER_POLL = 1 << 20
_LANES = 8
#: An odd number with well mixed bits: 2**64 over the golden ratio, as a signed word.
_MIXER = 0x9E3779B97F4A7C15 - 2**64

_INTERVAL_NANOSECONDS = int(POLL_SECONDS * 1e9)
#: How much longer a poll waits if its exit would undo work. An outer poll may come meanwhile.
_PATIENCE_NANOSECONDS = 250_000_000


def _word(lookout: Reg, number: int) -> Reg:
    return lookout.fn.offset(lookout, number, "i64")


def new_lookout(fn: Function, arguments: Reg, count: Reg) -> Reg:
    lookout, zero = fn.alloca("i64", count=_WORDS), count.like(0)
    thread = calls.this_thread(fn)
    for number, value in (_THREAD, thread), (_NEXT_LOOK, zero), (_ARGUMENTS, arguments):
        fn.store(value, _word(lookout, number))
    for number, value in (
        (_COUNT, count),
        (_BYTES, zero),
        (_IS_HASHING, zero),
        (_EXTENT_COUNT, zero),
    ):
        fn.store(value, _word(lookout, number))
    return lookout


def aim(lookout: Reg, callback: Reg, *, is_patient: bool) -> None:
    """Set the callback and patience of the poll for which `tj_poll` is called next."""
    fn = lookout.fn
    fn.store(callback, _word(lookout, _CALLBACK))
    fn.store(fn.const("i64", _PATIENCE_NANOSECONDS * is_patient), _word(lookout, _PATIENCE))


def protect(lookout: Reg, extents: Sequence[tuple[Reg, Reg]]) -> None:
    """Say which ranges of addresses a handler cannot write without stopping the loop."""
    fn, bounds = lookout.fn, [bound for extent in extents for bound in extent]
    table = fn.alloca("i64", count=len(bounds) + 1)
    for k, bound in enumerate(bounds):
        fn.store(bound, fn.offset(table, k, "i64"))
    size = sum((high - low for low, high in extents), fn.const("i64", 0))
    for number, value in (
        (_EXTENTS, table),
        (_EXTENT_COUNT, size.like(len(extents))),
        (_BYTES, size),
    ):
        fn.store(value, _word(lookout, number))


def next_look(lookout: Reg) -> Reg:
    """When the next look is due. This moves on whenever `tj_poll` does more than read the clock."""
    return lookout.fn.load(_word(lookout, _NEXT_LOOK), "i64")


def _build_hash(module: Module) -> None:
    fn = module.function("tj_hash", "i64", ["i64", "i64", "i64"], public=True)
    fn.attributes.append("noinline")
    low, high, seed = fn.parameters
    whole = high - (fn.intrinsic("smax", high - low, 0) & (8 * _LANES - 1))
    totals, total = fn.variable(fn.const("i64", 0, _LANES)), fn.alloca("i64")

    def add(slot: Reg, word: Reg, address: Reg) -> None:
        """Each word is scrambled with its address, so that moving a value changes the total."""
        mixed = (word ^ fn.splat(address * _MIXER, word.lanes)) * _MIXER
        mixed = (mixed ^ fn.binary("lshr", mixed, 32)) * _MIXER
        fn.store(fn.load(slot, "i64", word.lanes) + (mixed ^ fn.binary("lshr", mixed, 32)), slot)

    with fn.count(low, whole, 8 * _LANES) as address:
        add(totals, fn.load(fn.convert("inttoptr", address, "ptr"), "i64", _LANES), address)
    fn.store(seed, total)
    for lane in range(_LANES):
        add(total, fn.lane(fn.load(totals, "i64", _LANES), lane), low + lane)
    with fn.count(whole, high) as address:
        byte = fn.load(fn.convert("inttoptr", address, "ptr"), "i8")
        add(total, fn.convert("zext", byte, "i64"), address)
    fn.ret(fn.load(total, "i64"))


def _is_early(lookout: Reg) -> Reg:
    fn = lookout.fn
    is_hashing, size, next_look, patience = (
        fn.load(_word(lookout, k), "i64") for k in (_IS_HASHING, _BYTES, _NEXT_LOOK, _PATIENCE)
    )
    for_hashing = is_hashing * size * (_INTERVAL_NANOSECONDS // BYTES_PER_POLL)
    return fn.icmp("slt", calls.coarse_nanoseconds(fn), next_look + patience + for_hashing)


def _wait_again(lookout: Reg) -> None:
    fn = lookout.fn
    fn.store(calls.coarse_nanoseconds(fn) + _INTERVAL_NANOSECONDS, _word(lookout, _NEXT_LOOK))
    fn.ret(fn.const("i32", 0))


def _build_look_is_due(module: Module) -> None:
    fn = module.function("tj_look_is_due", "i32", ["ptr"], public=True)
    (lookout,) = fn.parameters
    with fn.when(fn.icmp("eq", next_look(lookout), 0)):
        _wait_again(lookout)
    fn.ret(fn.convert("zext", ~_is_early(lookout), "i32"))


def build(module: Module) -> None:
    _build_hash(module)
    _build_look_is_due(module)
    fn = module.function("tj_poll", "i32", ["ptr"], public=True)
    (lookout,) = fn.parameters

    def field(number: int, elem: str = "i64") -> Reg:
        return fn.load(_word(lookout, number), elem)

    def contents() -> Reg:
        total = fn.variable(fn.const("i64", 0))
        with fn.count(fn.const("i64", 0), field(_IS_HASHING) * field(_EXTENT_COUNT) * 2, 2) as k:
            table = field(_EXTENTS, "ptr")
            low, high = (fn.load(fn.offset(table, x, "i64"), "i64") for x in (k, k + 1))
            fn.store(fn.call("tj_hash", "i64", low, high, fn.load(total, "i64")), total)
        return fn.load(total, "i64")

    with fn.when(fn.icmp("ne", calls.this_thread(fn), field(_THREAD))):
        fn.ret(fn.const("i32", 0))
    with fn.when(fn.icmp("eq", fn.call("tj_look_is_due", "i32", lookout), 0)):
        fn.ret(fn.const("i32", 0))

    flags, stops = fn.call("tj_take_flags", "i32"), fn.variable(fn.const("i1", 1))
    gil, null = fn.call("PyGILState_Ensure", "i32"), fn.const("ptr", 0)
    # Handlers must not run over an exception that is already on its way out.
    is_clear = fn.icmp("eq", fn.call("PyErr_Occurred", "ptr"), null)
    fn.store(zero := fn.const("i64", 0), _word(lookout, _IS_HASHING))
    with fn.when(is_clear & fn.icmp("ne", field(_BYTES), 0)):
        question = fn.symbol("python.has_only_stock_handlers"), null, zero, null
        answer = fn.call("PyObject_Vectorcall", "ptr", *question)
        has_own = fn.icmp("ne", answer, fn.symbol("python.True"))
        fn.store(fn.convert("zext", has_own, "i64"), _word(lookout, _IS_HASHING))
        fn.call("Py_DecRef", "void", answer)
        with fn.when(_is_early(lookout)):
            fn.call("PyGILState_Release", "void", gil)
            fn.call("tj_raise_flags", "void", flags)
            fn.ret(fn.const("i32", 0))
    before = contents()
    with fn.when(is_clear), fn.when(fn.icmp("eq", fn.call("PyErr_CheckSignals", "i32"), 0)):
        call = field(_CALLBACK, "ptr"), field(_ARGUMENTS, "ptr"), field(_COUNT), null
        holds = fn.call("PyObject_Vectorcall", "ptr", *call)
        fn.store(fn.icmp("ne", holds, fn.symbol("python.True")), stops)
        fn.call("Py_DecRef", "void", holds)
    fn.call("PyGILState_Release", "void", gil)
    fn.store(fn.load(stops, "i1") | fn.icmp("ne", contents(), before), stops)
    fn.call("tj_take_flags", "i32")
    fn.call("tj_raise_flags", "void", flags)
    with fn.when(~fn.load(stops, "i1")):
        _wait_again(lookout)
    fn.ret(fn.const("i32", 1))
