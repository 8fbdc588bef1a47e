"""Telling, without the compiler, that compiling a loop or function could gain nothing.

Under `auto` most code handles text, dicts and files. Counting its work slows it, and asking the
compiler would cost an import and a trace. So its instructions are followed on real values, as in
`work.py`, into the user's callees. It is *hopeless* if it does no arithmetic, or little
beside a step that needs Python on every pass. The object compiler also handles containers and reads
strings, so for it only text processing, I/O and libraries are such steps. Inner loops and callees
are judged by themselves, so a wrong verdict loses little.
"""

from __future__ import annotations

import collections
import contextlib
import io
import operator
import re
import types
from collections.abc import Collection, Mapping
from typing import Any

from tracejit import origins
from tracejit.frontend.bytecode import cfg, original
from tracejit.frontend.bytecode.instructions import Opcode
from tracejit.runtime.regions import thresholds, work

_ARITHMETIC = frozenset(
    getattr(operator, f"__{prefix}{name}__")
    for name in (
        "add",
        "sub",
        "mul",
        "truediv",
        "floordiv",
        "mod",
        "pow",
        "matmul",
        "xor",
        "and",
        "or",
        "lshift",
        "rshift",
    )
    for prefix in ("", "i")
)
_TEXT = str, bytes, bytearray
#: A trace can call none of their methods on a value that varies, but for `_READING_METHODS`.
_NOT_NUMERIC = (*_TEXT, dict, set, frozenset, collections.deque, re.Pattern, re.Match, io.IOBase)
_READING_METHODS = frozenset({"get", "items", "keys", "values"})
_TEXT_METHODS = frozenset(
    {"split", "join", "strip", "lower", "upper", "startswith", "endswith", "encode", "decode"}
)
_TEXT_BUILTINS = frozenset({"str", "repr", "format", "print", "open", "input", "chr", "ord", "set"})
_NUMERIC_MODULES = frozenset(
    {"math", "cmath", "random", "_random", "operator", "_operator", "builtins"}
)
#: Each step of these runs in CPython, whichever compiler has the loop.
_RUNNING_PYTHON = types.GeneratorType, io.IOBase
#: A trace cannot enter a loop over one of these from its header.
_OPAQUE_ITERATORS: tuple[type, ...] = (
    *(type(iter(x)) for x in ("a", "\xe9", set[int](), {0: 0}, {0: 0}.values(), {0: 0}.items())),
    *_RUNNING_PYTHON,
)
#: The object compiler has native code for these classes, builtins and modules too.
_CONTAINERS = (dict, set, frozenset, collections.deque)
_OBJECT_BUILTINS = frozenset({"ord", "chr", "set"})
_OBJECT_MODULES = frozenset({"_heapq", "heapq", "_bisect", "bisect", "itertools"})
_DEEPEST_CALL, _LARGEST_RECORD = 3, 200


def is_hopeless(
    code: types.CodeType,
    header: int | None,
    iterator: Any,
    variables: Mapping[str, Any],
    namespace: dict[str, Any],
    is_for_objects: bool = False,
) -> bool:
    """Judge the loop at `header`, which draws from `iterator`, or else the whole function."""
    scout = _Scout(code, variables, namespace, 0, is_for_objects)
    loop = None if header is None else scout.graph.block_at[header]
    arithmetic, is_blocked = scout.judge(loop)
    is_opaque = issubclass(type(iterator), _RUNNING_PYTHON if is_for_objects else _OPAQUE_ITERATORS)
    return not _worth(arithmetic, is_blocked or is_opaque)


def _worth(arithmetic: int, is_blocked: bool) -> int:
    return 0 if is_blocked and arithmetic < thresholds.OPERATORS_BESIDE_PYTHON else arithmetic


def _is_table(value: Any) -> bool:
    """Whether it is a dict or set of data, whose keys vary, and not one of settings."""
    base = next((x for x in (dict, set) if issubclass(type(value), x)), None)
    return base is not None and base.__len__(value) > _LARGEST_RECORD


class _Scout(work.Machine):
    """Notes how much arithmetic each block has, and whether it has a step that needs Python."""

    def __init__(
        self,
        code: types.CodeType,
        variables: Mapping[str, Any],
        namespace: dict[str, Any],
        depth: int,
        is_for_objects: bool,
    ) -> None:
        """For the object compiler, a step on a container counts as arithmetic."""
        super().__init__(variables, namespace)
        self._is_for_objects = is_for_objects
        self.graph, self._code, self._depth = cfg.analyse(code), code, depth
        self._arithmetic = collections.Counter[cfg.Block]()
        self._blocked: set[cfg.Block] = set()
        self._block = self.graph.blocks[0]

    def judge(self, loop: cfg.Block | None) -> tuple[int, bool]:
        """The operators in one pass of a loop or of the function, and whether each needs Python."""
        blocks = [x for x in self.graph.blocks if not x.raises and (loop is None or x in loop.loop)]
        for self._block in blocks:
            self.run(self._code, range(self._block.start, self._block.stop))
        return self._summary(blocks, loop) if blocks else (0, True)

    def _summary(self, blocks: list[cfg.Block], loop: cfg.Block | None) -> tuple[int, bool]:
        arithmetic, inner = 0, set[cfg.Block]()
        for block in (x for x in blocks if x not in inner):
            if block.is_loop_header and block is not loop:
                inner |= block.loop
                each = _worth(*self._summary([x for x in blocks if x in block.loop], block))
                arithmetic += each * thresholds.OPERATORS_BESIDE_PYTHON
            else:
                arithmetic += self._arithmetic[block]
        return arithmetic, not self._has_clear_path(blocks, loop)

    def _has_clear_path(self, blocks: Collection[cfg.Block], loop: cfg.Block | None) -> bool:
        """Whether some pass, round the loop or through the function, meets no blocked block."""
        left = set(blocks) - self._blocked
        reached = [loop or self.graph.blocks[0]]
        while reached:
            if (block := reached.pop()) in left:
                if loop in block.successors or not block.successors:
                    return True
                left.remove(block)
                reached += block.successors
        return False

    def _note(self, arithmetic: int = 0, is_blocked: bool = False) -> None:
        self._arithmetic[self._block] += arithmetic
        if is_blocked:
            self._blocked.add(self._block)

    def _note_container(self, needs_python: bool) -> None:
        """A step that the object compiler does natively, and the tracer unless `needs_python`."""
        self._note(int(self._is_for_objects), needs_python and not self._is_for_objects)

    def result(self, opcode: Opcode, arg: Any, operands: list[Any]) -> Any:
        if opcode is Opcode.LOAD_GLOBAL and arg in _TEXT_BUILTINS and arg not in self.namespace:
            self._note(is_blocked=not (self._is_for_objects and arg in _OBJECT_BUILTINS))
        elif (opcode is Opcode.APPLY and arg[0] in (format, str, repr)) or (
            opcode is Opcode.BUILD and arg[0] is str
        ):
            self._note(is_blocked=True)
            return ""
        elif opcode is Opcode.APPLY and arg[0] in _ARITHMETIC:
            is_text = any(issubclass(type(x), _TEXT) for x in operands)
            self._note(not is_text, is_text)
        elif opcode is Opcode.APPLY and arg[0] in (operator.getitem, operator.contains):
            self._note_container(any(map(_is_table, operands)))
        elif opcode is Opcode.STORE_ITEM:
            self._note(1 if type(operands[1]) is list else 0)
            # A dict whose keys are names is a record, and is traced like an object.
            is_record = self._is_constant(operands[2])
            self._note_container(issubclass(type(operands[1]), dict) and not is_record)
        return super().result(opcode, arg, operands)

    def _is_constant(self, value: Any) -> bool:
        return type(value) is str and any(value is x for x in self._code.co_consts)

    def count(self, shape: work.Shape | None, each: int) -> Any:
        if shape is not None:
            self._note(thresholds.OPERATORS_BESIDE_PYTHON if shape else 1)
        return super().count(shape, each)

    def call(self, callee: Any, given: list[Any], keywords: tuple[str, ...]) -> Any:
        function, arguments = callee, given[: len(given) - len(keywords)]
        if type(callee) is work.Method:
            function, arguments = self._method(callee), [callee.owner, *arguments]
        if function is None:
            pass
        elif work.is_numeric(function):
            self._note(thresholds.OPERATORS_BESIDE_PYTHON)
        elif (
            type(function) is types.FunctionType
            and origins.package_of(origins.file_of_function(function)) != origins.PLATFORM
        ):
            self._note(*self._callee(function, arguments))
        elif type(function) in (types.FunctionType, types.BuiltinFunctionType):
            is_numeric = function.__module__ is None or function.__module__ in _NUMERIC_MODULES
            is_numeric |= self._is_for_objects and function.__module__ in _OBJECT_MODULES
            self._note(is_numeric, not is_numeric)
        else:
            self._note(1)
        return super().call(callee, given, keywords)

    def _method(self, method: work.Method) -> Any:
        """The function behind it, or None if it has been noted already."""
        cls = type(method.owner)
        is_unknown = method.owner is work.UNKNOWN or cls is work.Method
        if self._is_for_objects and issubclass(cls, _CONTAINERS):
            self._note(1)
            return None
        if method.name in _TEXT_METHODS if is_unknown else issubclass(cls, _NOT_NUMERIC):
            self._note(is_blocked=method.name not in _READING_METHODS or _is_table(method.owner))
            return None
        found = (vars(x)[method.name] for x in cls.__mro__ if method.name in vars(x))
        return None if cls is list else next(found, work.UNKNOWN)

    def _callee(self, function: types.FunctionType, arguments: list[Any]) -> tuple[int, bool]:
        code = original(function.__code__)
        if self._depth == _DEEPEST_CALL or code is self._code:
            return 1, False
        variables = dict(zip(code.co_varnames[: code.co_argcount], arguments, strict=False))
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):
                variables[name] = cell.cell_contents
        deeper = self._depth + 1, self._is_for_objects
        return _Scout(code, variables, function.__globals__, *deeper).judge(None)
