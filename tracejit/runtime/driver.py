"""A trace as a Python function: the driver, which tests the guard and calls the kernels."""

from __future__ import annotations

import functools
import hashlib
import itertools
import linecache
import marshal
import weakref
from collections.abc import Callable
from types import CodeType
from typing import Any

from tracejit.ir import support
from tracejit.ir.kernels import polls_in
from tracejit.ir.names import printable
from tracejit.ir.nodes import Node, Trace, Watch, walk
from tracejit.ir.ops import Op
from tracejit.ir.python import operations as py
from tracejit.ir.python.interrupts import is_asynchronous
from tracejit.ir.python.prologue import DriverPrologue
from tracejit.ir.python.source import Source
from tracejit.ir.support import Exit
from tracejit.ir.values import Object, Value, is_array, values_in
from tracejit.passes.view_identity import packed_results
from tracejit.runtime import held_signals, policy
from tracejit.runtime.driver_frames import locate_in_user_code
from tracejit.runtime.handover import Exits
from tracejit.runtime.regions.watch import Regions
from tracejit.runtime.signals import Run
from tracejit.runtime.tracebacks import DRIVER_FILE

#: A callback that gets a site where tracing could not tell the type, and the value met there.
Observer = Callable[[Any, Any], None]

#: CPython takes some milliseconds to compile so many characters.
_LONG_TEXT = 5_000
_listing_number = itertools.count(1).__next__


def _bytecode(text: str, filename: str, known: dict[bytes, bytes] | None) -> CodeType:
    """Compile a driver's text, unless it is a long one that is `known` by its digest."""
    if known is None or len(text) < _LONG_TEXT:
        return compile(text, filename, "exec")
    digest = hashlib.sha256(text.encode(errors="surrogatepass")).digest()
    if digest not in known:
        known[digest] = marshal.dumps(compile(text, filename, "exec"))
    code: CodeType = marshal.loads(known[digest])
    return code


def define(
    source: Source,
    names: dict[str, Any],
    filename: str = DRIVER_FILE,
    known: dict[bytes, bytes] | None = None,
) -> Any:
    namespace = source.namespace
    namespace.update(names)
    exec(_bytecode(source.text, filename, known), namespace)
    run = namespace.pop("run")
    locate_in_user_code(run, source.origins, keeps_source=filename != DRIVER_FILE)
    return run


def guard_of(trace: Trace, prologue: DriverPrologue) -> Run:
    """A function that tests the entry guard, and then runs a prologue that has an outcome."""
    only = Trace(trace.name, trace.parameters, trace.body[:1])
    run: Run = define(Source(only, prologue=prologue), {"observe": lambda *_: None})
    return run


def _sampling(observe: Observer) -> Observer:
    """`observe`, for the first few values only, since each call takes microseconds.

    A guard of the next trace catches whatever the samples miss.
    """
    counts: dict[tuple[int, int], int] = {}

    def sample(site: Any, value: Any) -> None:
        if (count := counts.get(key := (id(site), id(type(value))), 0)) < policy.SAMPLES_PER_SITE:
            counts[key] = count + 1
            observe(site, value)

    return sample


def _callbacks(source: Source, observe: Observer, regions: Regions) -> dict[str, Any]:
    watched = {
        name: regions.watched for name, x in source.namespace.items() if x is support.watched
    }
    return {"observe": _sampling(observe), "on_exit": Exits(source, regions), **watched}


def driver_of(
    trace: Trace,
    prologue: DriverPrologue,
    observe: Observer,
    regions: Regions,
    kernels: dict[str, Callable[..., Any]],
    array_test: Any = None,
    known: dict[bytes, bytes] | None = None,
) -> Run:
    source = Source(trace, prologue=prologue, array_test=array_test)
    run: Run = define(source, kernels | _callbacks(source, observe, regions), known=known)
    return run


def exits_of(run: Run) -> Exits:
    """The `on_exit` of a driver that `driver_of` has made."""
    exits: Exits = run.__globals__["on_exit"]
    return exits


def interpreter_of(
    trace: Trace, prologue: DriverPrologue, observe: Observer, regions: Regions
) -> Run:
    """Like a driver, but readable, and with source that a debugger can list."""
    source = Source(trace, readable=True, prologue=prologue)
    filename = f"<tracejit {printable(trace.name)} {_listing_number()}>"
    run: Run = define(source, _callbacks(source, observe, regions), filename)
    # With no modification time, `linecache.checkcache` leaves the entry alone.
    linecache.cache[filename] = len(source.text), None, source.text.splitlines(True), filename
    weakref.finalize(run, linecache.cache.pop, filename, None)
    return run


def _taking_arguments_of(kernel: Node, body: list[Node], *also_watched: Watch) -> Source:
    given = [value for x in (*kernel.inputs, *kernel.watched) for value in values_in(x)]
    parameters = Value(Object(tuple)), Value(Object(dict))
    entry, unpack = Node(Op.GUARD), Node(Op.PYTHON, parameters[:1], py.Unpacked(py.COPY))
    unpack.results, entry.body = given, [unpack] if given else []
    return Source(Trace("kernel", parameters, [entry, *body]), also_watched=also_watched)


def _interruption(event: Exit) -> BaseException | None:
    return event.error if event.error is not None and is_asynchronous(event.error) else None


def _has_type(array: Any, dtype: Any, *shape: int) -> bool:
    return array is None or (array.dtype == dtype and array.shape == shape)


def _keeps_its_type(array: Value) -> Watch:
    """A watch on an array's dtype and shape, which a signal handler may change in place."""
    operands = [array, array.type.dtype, *array.type.shape]
    return Watch(Node(Op.REQUIRE, operands, py.Apply(_has_type)), True)


def watcher(kernel: Node, poll: Node) -> Callable[..., bool]:
    """A function of the kernel's arguments: true if all that `poll` watches is unchanged."""

    def on_exit(event: Exit, _: dict[str, Any]) -> bool:
        if (error := _interruption(event)) is not None:
            raise error
        return False

    @functools.cache
    def compiled() -> Any:
        arrays = [x for x in kernel.inputs if is_array(x) and poll.can_exit]
        watches = [*poll.watches, *map(_keeps_its_type, arrays)]
        source = _taking_arguments_of(
            kernel, [Node(Op.POLL, watches=watches), Node(Op.RETURN, [True])]
        )
        return define(source, {"on_exit": on_exit})

    return lambda *args: compiled()(args, {})


def holds_signals(kernel: Node) -> bool:
    """True if, while NumPy runs the kernel, signals have to wait for a poll or for its end.

    Only there are the locals known, and a `finally`, `except` or `with` may look at them.
    """
    is_protected = any(x.snapshot is not None and x.snapshot.is_protected for x in walk([kernel]))
    return is_protected and all(poll.can_exit for poll in polls_in(kernel))


def evaluated(kernel: Node) -> Callable[..., Any]:
    """A stand-in for a kernel that runs its nodes in NumPy.

    If signals are being held, one that comes makes the next poll exit.
    """
    pack = packed_results(kernel)
    body = [*kernel.body, pack, Node(Op.RETURN, [pack.define(Object())])]
    no_signal = Watch(Node(Op.REQUIRE, [], py.Apply(held_signals.is_quiet)), True)
    source = _taking_arguments_of(kernel, body, *[no_signal] * holds_signals(kernel))
    kept = set(kernel.recalls())

    def on_exit(event: Exit, variables: dict[str, Any]) -> None:
        values = {
            value: lambda _, found=variables[name]: found
            for value, name in source.names.items()
            if name in variables and value not in kept
        }
        raise Exit(event.node, values, _interruption(event), kernel=kernel)

    run = define(source, {"on_exit": on_exit})
    return lambda *args: run(args, {})
