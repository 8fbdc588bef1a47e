"""Turn IR text into object code. The only module that touches Numba.

Numba's ahead-of-time code generator is used, not its JIT one, which never frees a
module. That interface is private, so it is probed, and llvmlite alone serves where it
differs. Several threads may compile at once, for one caller that holds `machine`'s lock.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib.util
import logging
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite

from tracejit.backend import unlocked
from tracejit.backend.binding import llvm
from tracejit.backend.builder import TIGHT
from tracejit.backend.resources import MIB, require_executable_memory, require_room
from tracejit.backend.target import Target, host
from tracejit.ir.originals import np
from tracejit.platforms import forks, system

logger = logging.getLogger("tracejit")

#: LLVM takes about 5 MiB, and 30 bytes for each byte of IR. These leave a wide margin.
_BASE_BYTES, _BYTES_PER_CHARACTER = 32 * MIB, 128
#: Importing Numba takes about 20 MiB, and compiling must still be possible afterwards.
_NUMBA_BYTES = 32 * MIB + _BASE_BYTES


class _Generator(NamedTuple):
    """All that one thread needs to compile modules, one after another."""

    machine: unlocked.Machine
    emit: Callable[[Any], bytes]


_Factory = Callable[[], _Generator]
#: The generators that no thread is using, by what made them.
_idle: dict[_Factory, list[_Generator]] = {}
_generators: list[_Generator] = []


def object_code(text: str, is_support: bool = False) -> bytes:
    """Compile for the host. Support code does not wait for Numba to be imported."""
    require_executable_memory()  # Otherwise the time would be wasted.
    with _generator(_llvmlite_generator if is_support else load_numba()) as generator:
        return _generate(generator, text)


def room_for(text: str) -> int:
    """The bytes that must be free to compile this."""
    return _BASE_BYTES + _BYTES_PER_CHARACTER * len(text)


@functools.cache
def fingerprint() -> str:
    """A digest of all that could change the object code for a given text."""
    versions = sys.version, np.__version__, llvmlite.__version__, llvm.llvm_version_info
    digest = hashlib.sha256(repr((_machine_options(host()), host().triple, versions)).encode())
    # This file holds the pipeline and options. Numba's version is read, not imported.
    sources = [Path(__file__)]
    numba = importlib.util.find_spec("numba")
    if numba and numba.origin:
        sources.append(Path(numba.origin).with_name("_version.py"))
    for source in sources:
        with contextlib.suppress(OSError):
            digest.update(source.read_bytes())
    return digest.hexdigest()


def assembly(text: str, target: Target) -> str:
    with _parsed(text) as module:
        machine = unlocked.Machine(_target_machine(target))
        _optimise(module, machine)
        return machine.emit_assembly(module)


def _generate(generator: _Generator, text: str) -> bytes:
    with _parsed(text) as module:
        (_tidy if text.startswith(TIGHT) else _optimise)(module, generator.machine)
        return generator.emit(module)


@contextlib.contextmanager
def _generator(make: _Factory) -> Iterator[_Generator]:
    idle = _idle.setdefault(make, [])
    try:
        generator = idle.pop()
    except IndexError:
        _generators.append(generator := make())
    yield generator
    idle.append(generator)


@contextlib.contextmanager
def _parsed(text: str) -> Iterator[Any]:
    require_room(room_for(text), "LLVM")
    # A context keeps every constant and type that it has seen, so each module has its own.
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.verify()
        yield module


def _machine_options(target: Target) -> dict[str, Any]:
    return {"cpu": target.cpu, "features": target.settings, "opt": 2, **system.CODE_MODEL}


@functools.cache
def initialise() -> None:
    """Register the host with LLVM. That must come before a second thread compiles."""
    require_room(_BASE_BYTES, "LLVM")
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()  # for inline assembly
    host()


def _target_machine(target: Target) -> Any:
    initialise()
    if target.triple != host().triple:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(**_machine_options(target))


def _optimise(module: Any, machine: unlocked.Machine) -> None:
    """Run LLVM's O1 pipeline, without the vectorisers, which invent floating-point flags.

    A hand-picked list would be shorter, but llvmlite offers LICM, EarlyCSE and loop load
    elimination only inside the stock pipelines, and without the last a recurrence such as
    Gauss-Seidel runs at half Numba's speed. O2 and O3 take longer for code no faster.
    """
    options = llvm.create_pipeline_tuning_options(speed_level=1)
    options.loop_vectorization = options.slp_vectorization = False
    options.loop_unrolling = options.loop_interleaving = False
    machine.optimise(module, options, lambda builder: builder.getModulePassManager())


def _tidy(module: Any, machine: unlocked.Machine) -> None:
    """Put variables in registers, and little more, which takes a tenth of the time of O1."""
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_instruction_combine_pass()
    machine.optimise(module, llvm.create_pipeline_tuning_options(speed_level=1), lambda _: passes)


@functools.cache
def load_numba() -> _Factory:
    """What makes the code generators for kernels. The first call is slow: it imports Numba."""
    initialise()
    try:
        make = _numba_factory()
        with _generator(make) as generator:
            code = _generate(generator, TIGHT + "define void @tj_probe() { ret void }")
            if b"tj_probe" not in code:
                raise RuntimeError("the object code lacks its function")
    except Exception as error:
        logger.info("Numba's code generator is not usable (%r); using llvmlite's.", error)
        return _llvmlite_generator
    return make


def _llvmlite_generator() -> _Generator:
    machine = unlocked.Machine(_target_machine(host()))
    return _Generator(machine, machine.emit_object)


def _numba_factory() -> _Factory:
    require_room(_NUMBA_BYTES, "importing Numba")
    from numba.core import codegen

    numba: Any = codegen

    class Library(numba.AOTCodeLibrary):  # type: ignore[misc]
        def compile(self, module: Any) -> bytes:
            # This stands in for `finalize`, which runs O3 with the vectorisers.
            self._final_module, self._finalized = module, True
            return bytes(self.emit_native_object())

    class Codegen(numba.AOTCPUCodegen):  # type: ignore[misc]
        _library_class = Library

        def _customize_tm_options(self, options: dict[str, Any]) -> None:
            options.update(_machine_options(host()))

    def make() -> _Generator:
        generator = Codegen("tracejit")
        generator._tm = machine = unlocked.Machine(generator._tm)
        return _Generator(machine, generator.create_library("kernel").compile)

    return make


def guard_forks() -> None:
    """Make a fork wait until no other thread is inside LLVM, or the child would hang.

    Only one thread may fork at a time, so `machine` registers its own lock after this.
    """
    held: list[Any] = []

    def acquire() -> None:
        if (lock := unlocked.llvm_lock()) is not None:  # No thread can now start on a module.
            lock.acquire()
            held.append(lock)
        for generator in _generators:
            generator.machine.busy.acquire()
            held.append(generator.machine.busy)

    def release() -> None:
        while held:
            held.pop().release()

    forks.register_at_fork(before=acquire, after_in_parent=release, after_in_child=release)
