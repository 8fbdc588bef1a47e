"""A compiled kernel, and what happens when it exits or raises floating-point flags."""

from __future__ import annotations

import functools
import itertools
import logging
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from tracejit import float_errors
from tracejit.analysis.alias import copies_between_strides
from tracejit.analysis.fp_flags import doubtful_flags, flags_ahead_of
from tracejit.backend import machine, threads
from tracejit.backend.abi.kernel_calls import ENTRY, FINISHED, UNRELIABLE
from tracejit.backend.abi.ufunc_loops import LOOPS, loop_symbol
from tracejit.backend.builder import Module
from tracejit.backend.native.modes import is_directed_now
from tracejit.hidden_frames import starts_uninterrupted
from tracejit.ir.elements import cost, flags_of, may_warn
from tracejit.ir.kernels import can_redo, locked_by, polls_in
from tracejit.ir.nodes import Node, walk
from tracejit.ir.ops import Op
from tracejit.ir.originals import np
from tracejit.ir.support import Exit, unlocked
from tracejit.ir.values import next_serial, pass_serial
from tracejit.reasons import Unavailable
from tracejit.runtime import held_signals, pending_stores
from tracejit.runtime.driver import evaluated, holds_signals, watcher
from tracejit.runtime.driver_frames import module_scope
from tracejit.runtime.exports import read_exports
from tracejit.runtime.options import Options
from tracejit.runtime.signal_relay import SignalRelay, unwind_if_interrupted

if TYPE_CHECKING:
    from tracejit.backend.emit import Emitted
    from tracejit.lowering.lower import Lowered

logger = logging.getLogger("tracejit")


def lower(node: Node, options: Options, inputs_overlap: bool) -> Lowered:
    from tracejit.lowering import lower as lowering  # A stored kernel does not need it.

    cores = options.threads or threads.default_count()
    return lowering.lower(node, machine.vector_bytes(), inputs_overlap, cores)


class Kernel:
    """One KERNEL node, from lowering to a callable, and the callbacks of its machine code.

    A kernel pickles without its loop nests, which are made again if they are needed.
    """

    def __init__(self, node: Node, options: Options, inputs_overlap: bool = False) -> None:
        self.node, self._options, self._inputs_overlap = node, options, inputs_overlap
        self._last_serial = next_serial()
        self._made: tuple[Lowered, Emitted] | None = None
        self._for_overlap: Callable[..., Any] | None = None
        self._for_rounding: Callable[..., Any] | None = None
        self.may_warn, self.skips_work = self.lowered.may_warn, self.lowered.skips_work
        self._note_exits()
        #: Set by `load`: the cache key of the machine code, and the ufunc loops that it calls.
        self._key, self._loops = "", dict[str, Any]()
        self.from_disk = False
        self._warners: dict[int, Callable[[], None]] = {}
        self.can_redo, self._doubtful = can_redo(node), doubtful_flags(node.body)

    def __getstate__(self) -> dict[str, Any]:
        made_again = dict.fromkeys(["_made", "_for_overlap", "_for_rounding"])
        return vars(self) | made_again | {"_warners": {}}

    def _make(self) -> tuple[Lowered, Emitted]:
        if self._made is None:
            from tracejit.analysis.tallies import has_shared_tally
            from tracejit.backend import emit

            pass_serial(self._last_serial)
            lowered = lower(self.node, self._options, self._inputs_overlap)
            settings = machine.host_features(), self._options.threads or 0
            emitted = emit.emit_kernel(
                lowered,
                *settings,
                fastmath=self._options.fastmath,
                keeps_gil=has_shared_tally(self.node),
            )
            self._made = lowered, emitted
        return self._made

    def _note_exits(self) -> None:
        emitted = self._make()[1]
        self._exits, self._saved = emitted.exits, emitted.saved

    @property
    def lowered(self) -> Lowered:
        return self._make()[0]

    @property
    def module(self) -> Module:
        return self._make()[1].module

    def load(self) -> Callable[..., Any]:
        """Compile the kernel, or find it in a cache, and return it as a builtin function."""
        return self.load_all([self])[0]

    @staticmethod
    def load_all(kernels: Sequence[Kernel]) -> list[Callable[..., Any]]:
        """`load` kernels that have the same options. Those that are new are compiled together."""
        found = {kernel: kernel._find() for kernel in kernels}
        if missing := [kernel for kernel in kernels if found[kernel] is None]:
            options = missing[0]._options
            made = machine.load_all(
                [kernel.module for kernel in missing],
                cache=options.cache,
                cores=min(options.threads or threads.MAX_THREADS, threads.default_count()),
                between_units=unwind_if_interrupted,
            )
            for kernel, loaded in zip(missing, made, strict=True):
                found[kernel] = loaded
                kernel._note_exits()
        return [kernel._function(loaded) for kernel, loaded in found.items() if loaded]

    def _find(self) -> machine.Loaded | None:
        """The machine code that a stored kernel names, if it is still to be had."""
        if self._key and all(loop_symbol(*loop) == name for name, loop in self._loops.items()):
            return machine.find(self._key, self._options.cache)
        return None

    def _function(self, loaded: machine.Loaded) -> Callable[..., Any]:
        self._key, self.from_disk = loaded.key, loaded.from_disk
        self._loops = {name: LOOPS[name] for name in loaded.externals if name in LOOPS}
        polls = polls_in(self.node)
        callbacks = (
            self._report,
            self._run_otherwise,
            pending_stores.leaving(self.node, self._exits, self._saved, self._warn),
            *pending_stores.slot_checks(self.node),
            *map(self._watcher, polls),
            *map(pending_stores.publisher, polls),
        )
        return machine.python_function(loaded, ENTRY, callbacks)

    def _watcher(self, poll: Node) -> Callable[..., bool]:
        watch = watcher(self.node, poll)
        return pending_stores.in_parallel_loop(self.node, watch) if poll.patient else watch

    def _load_for_overlap(self) -> Callable[..., Any]:
        if copies_between_strides(self.node.body):  # NumPy does not treat those as copies.
            return self._in_numpy()
        try:
            pass_serial(self._last_serial)
            return Kernel(self.node, self._options, inputs_overlap=True).load()
        except (Unavailable, MemoryError) as error:
            logger.info("NumPy runs the kernel at %s: %r.", self.node.where, error)
            return self._in_numpy()
        except Exception:
            # It is too late to fall back, since earlier parts of the call have run.
            logger.exception("Could not compile the kernel at %s; NumPy runs it.", self.node.where)
            return self._in_numpy()

    def _in_numpy(self) -> Callable[..., Any]:
        """The kernel as NumPy calls. Nodes may run ahead of a check, so warnings are deferred."""
        function = evaluated(self.node)
        places = [self.node.inputs.index(generator) for generator in locked_by(self.node)]

        def run(*args: Any) -> Any:
            flags = 0

            def note(_: str, flag: int) -> None:
                nonlocal flags
                flags |= flag

            try:
                with (
                    np.errstate(all="call", under="ignore", call=note),
                    unlocked(*(args[k] for k in places)),
                ):
                    results = function(*args)
            except Exit as event:
                self._warn_at_exit(event.node, flags)
                raise
            if flags:
                self._report(FINISHED, flags, 0)
            return results

        @starts_uninterrupted
        def run_held(*args: Any) -> Any:
            held_signals.hold()
            try:
                results = run(*args)
            except BaseException as error:
                if type(error) is not Exit:  # Otherwise `Exits` sees to the release.
                    held_signals.release()
                raise
            held_signals.release()
            return results

        return run_held if holds_signals(self.node) else run

    def _run_otherwise(self, *args: Any) -> Any:
        """Runs in the kernel's place if its inputs overlap, or rounding is not to nearest."""
        if is_directed_now():
            if self._for_rounding is None:
                logger.info("NumPy runs the kernel at %s, for the rounding mode.", self.node.where)
                self._for_rounding = self._in_numpy()
            function = self._for_rounding
        else:
            if self._for_overlap is None:
                with SignalRelay():
                    self._for_overlap = self._load_for_overlap()
            function = self._for_overlap
        # Unpacking looks for no signals. After a plain call, a handler could lose the results.
        (results,) = itertools.starmap(function, [args])
        return results

    @starts_uninterrupted
    def _report(
        self, number: int, flags: int, address: int, error: BaseException | None = None
    ) -> Exit | None:
        """Native code calls this to exit, or to warn. `error` was pending in the kernel."""
        if number == FINISHED:
            self._finished(flags)
            return None
        node = self._exits[number]
        if node.snapshot.is_protected:
            held_signals.hold()  # `Exits` sees to the release.
        try:
            return self._exit(node, flags, address, error)
        except BaseException:
            held_signals.release()
            raise

    @starts_uninterrupted
    def _finished(self, flags: int) -> None:
        try:
            is_unclear = flags & (UNRELIABLE | self._doubtful)
            if self.can_redo and (is_unclear or not float_errors.are_quiet()):
                raise Exit(self.node)
            self._warn(flags)
        except BaseException as error:
            if self.can_redo:
                raise
            held_signals.postpone(error)  # The driver must first take the kernel's results.

    def _exit(self, node: Node, flags: int, address: int, error: BaseException | None) -> Exit:
        if node.op is Op.SAFEPOINT and isinstance(error, MemoryError):
            error = None  # CPython will run out of memory by itself, at the right statement.
        if flags and error is None and self.can_redo and not float_errors.are_quiet():
            return Exit(self.node)
        self._warn_at_exit(node.original, flags)
        return Exit(node, read_exports(node, self._saved, address), error, kernel=self.node)

    def _warn_at_exit(self, node: Node, flags: int) -> None:
        """Warn of the flags, unless CPython is about to redo the kernel and so warn by itself."""
        snapshot = node.snapshot
        is_redone = snapshot.serial <= self.node.body[0].serial or snapshot is self.node.snapshot
        if flags and not is_redone:
            self._warn(flags & ~flags_ahead_of(node, self.node.body))

    def _warn(self, flags: int) -> None:
        flags &= ~self._doubtful
        if flags & UNRELIABLE:
            flags &= float_errors.DIVIDE
        modes: dict[str, object] = dict(np.geterr()) if flags else {}
        for flag, (key, words) in float_errors.KINDS.items():
            if flags & flag and modes[key] == "warn":
                if flag not in self._warners:
                    self._warners[flag] = _warner(self._culprit(flag), words)
                self._warners[flag]()

    def _culprit(self, flag: int) -> Node | None:
        """The operation most likely to have raised a flag. The hardware does not say."""
        forward = (x for x in walk(self.node.body) if not x.quiet)
        suspects = [x for x in forward if may_warn(x) and flags_of(x) & flag & ~x.muted]
        return max(suspects, key=lambda x: x.op is Op.MAP and cost(x) > 3, default=None)


def _warner(culprit: Node | None, words: str) -> Callable[[], None]:
    """A function that warns as NumPy would have at that node."""
    if culprit is None or (where := culprit.where) is None:
        return lambda: None
    name = getattr(culprit.fn, "__name__", culprit.fn or "scalar arithmetic")
    message = f"{words} encountered in {'reduce' if culprit.op is Op.REDUCE else name}"
    scope = module_scope(where.file)
    registry = scope.setdefault("__warningregistry__", {})
    place = where.file, where.line, scope["__name__"], registry
    return functools.partial(warnings.warn_explicit, message, RuntimeWarning, *place)
