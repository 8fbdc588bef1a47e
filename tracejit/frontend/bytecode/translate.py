"""From CPython's instructions to ours.

A *group* is the instructions of ours that stand for one of CPython's, or for a run of them
that must not be split. The two stacks agree between groups.

A `yield from` whose result is dropped is translated as a `for` loop that yields each item. That is
right for as long as nothing is sent or thrown in, which only CPython's own frames ever do.

A module's top-level code is taken to run with its globals as its locals, so its variables are
translated as globals. Whoever hands us such a frame has to check that: `exec` may give it locals of
its own. A class body is not translated.
"""

from __future__ import annotations

import inspect
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType
from typing import Any

from tracejit.frontend.bytecode.cache import per_code
from tracejit.frontend.bytecode.instructions import JUMPS, Instruction, Opcode
from tracejit.frontend.bytecode.native import NULL_FIRST, VERSION, Native, read

Step = tuple[Opcode, Any]

_NULL: Step = (Opcode.NULL, None)
_SWAP: Step = (Opcode.SWAP, 2)

#: Turns the value on top of the stack into the first two operands of a call.
PREPARE_CALL: list[Step] = [_NULL, _SWAP] if NULL_FIRST else [_NULL]

#: What follows the target of FOR_ITER. CPython jumps over it when the loop ends.
LOOP_ENDING = {
    (3, 12): ("END_FOR",),
    (3, 13): ("END_FOR", "POP_TOP"),
    (3, 14): ("END_FOR", "POP_ITER"),
}.get(VERSION, ())

_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR

_ADDED_HANDLERS = ("SWAP", "POP_TOP", "CALL_INTRINSIC_1", "CLEANUP_THROW")

# These tables are in the order of CPython's arguments.
_ARITHMETIC = (
    *("add", "and", "floordiv", "lshift", "matmul", "mul", "mod"),
    *("or", "pow", "rshift", "sub", "truediv", "xor"),
)
_BINARY = (
    *(getattr(operator, f"__{name}__") for name in _ARITHMETIC),
    *(getattr(operator, f"__i{name}__") for name in _ARITHMETIC),
    operator.getitem,
)
_COMPARISONS = (operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge)
_COMPARISON_SHIFT = {(3, 11): 0, (3, 12): 4}.get(VERSION, 5)
_CONVERSIONS = (None, str, repr, ascii)
#: The last three are `tuple`, `all` and `any`, which are only compared with what is being
#: called, to choose an inline loop over its generator. The plain call is easier to trace.
_COMMON_CONSTANTS = (AssertionError, NotImplementedError, object(), object(), object())
_SPECIAL_METHODS = ("__enter__", "__exit__", "__aenter__", "__aexit__")
_FUNCTION_PARTS = ("defaults", "kwdefaults", "annotations", "closure", "annotate")
_INTRINSICS = {5: operator.pos, 6: tuple}


def _apply(function: object, count: int) -> Step:
    return Opcode.APPLY, (function, count)


_FIXED: dict[str, list[Step]] = {
    **{name: [(Opcode.NOP, None)] for name in ("NOP", "RESUME", "NOT_TAKEN", "COPY_FREE_VARS")},
    "POP_TOP": [(Opcode.POP, None)],
    "POP_ITER": [(Opcode.POP, None)],
    "PUSH_NULL": [_NULL],
    "UNARY_POSITIVE": [_apply(operator.pos, 1)],
    "UNARY_NEGATIVE": [_apply(operator.neg, 1)],
    "UNARY_INVERT": [_apply(operator.invert, 1)],
    "UNARY_NOT": [_apply(operator.not_, 1)],
    "TO_BOOL": [_apply(operator.truth, 1)],
    "GET_ITER": [_apply(iter, 1)],
    "LIST_TO_TUPLE": [_apply(tuple, 1)],
    "FORMAT_SIMPLE": [_apply(format, 1)],
    "FORMAT_WITH_SPEC": [_apply(format, 2)],
    "BINARY_SUBSCR": [_apply(operator.getitem, 2)],
    "BINARY_SLICE": [_apply(slice, 2), _apply(operator.getitem, 2)],
    "STORE_SUBSCR": [(Opcode.STORE_ITEM, None)],
    "STORE_SLICE": [_apply(slice, 2), (Opcode.STORE_ITEM, None)],
    "DELETE_SUBSCR": [(Opcode.DELETE_ITEM, None)],
    "LOAD_ASSERTION_ERROR": [(Opcode.CONST, AssertionError)],
    "RETURN_GENERATOR": [(Opcode.CONST, None)],
    "RETURN_VALUE": [(Opcode.RETURN, None)],
    "YIELD_VALUE": [(Opcode.YIELD, None)],
    "RERAISE": [(Opcode.RAISE, 0)],
    "BEFORE_WITH": [
        (Opcode.COPY, 1),
        (Opcode.LOAD_SPECIAL, "__exit__"),
        _SWAP,
        (Opcode.LOAD_SPECIAL, "__enter__"),
        *PREPARE_CALL,
        (Opcode.CALL, (0, ())),
    ],
}
_ON_NUMBERS = {
    "COPY": Opcode.COPY,
    "SWAP": Opcode.SWAP,
    "LOAD_SMALL_INT": Opcode.CONST,
    "BUILD_CONST_KEY_MAP": Opcode.BUILD_KEYED,
    "RAISE_VARARGS": Opcode.RAISE,
}
_ON_SLOTS = {
    "LOAD_FAST": Opcode.LOAD_LOCAL,
    "LOAD_FAST_BORROW": Opcode.LOAD_LOCAL,
    "LOAD_FAST_CHECK": Opcode.LOAD_LOCAL,
    "LOAD_CLOSURE": Opcode.LOAD_LOCAL,
    "LOAD_FAST_AND_CLEAR": Opcode.SAVE_LOCAL,
    "STORE_FAST": Opcode.STORE_LOCAL,
    "DELETE_FAST": Opcode.DELETE_LOCAL,
    "MAKE_CELL": Opcode.MAKE_CELL,
    "LOAD_DEREF": Opcode.LOAD_CELL,
    "STORE_DEREF": Opcode.STORE_CELL,
    "DELETE_DEREF": Opcode.DELETE_CELL,
}
_ON_NAMES = {
    "STORE_GLOBAL": Opcode.STORE_GLOBAL,
    "STORE_ATTR": Opcode.STORE_ATTR,
    "DELETE_ATTR": Opcode.DELETE_ATTR,
    "IMPORT_NAME": Opcode.IMPORT,
    "IMPORT_FROM": Opcode.IMPORT_FROM,
}
_BUILDS = {"BUILD_TUPLE": tuple, "BUILD_LIST": list, "BUILD_SET": set, "BUILD_STRING": str}
_GROWS = {
    "LIST_APPEND": ("append", 1),
    "LIST_EXTEND": ("extend", 1),
    "SET_ADD": ("add", 1),
    "SET_UPDATE": ("update", 1),
    "DICT_UPDATE": ("update", 1),
    "DICT_MERGE": ("merge", 1),
    "MAP_ADD": ("__setitem__", 2),
}


@dataclass(frozen=True, slots=True)
class Listing:
    """A decoded code object. It holds no reference to the original."""

    instructions: tuple[Instruction, ...]
    #: For each instruction, the instructions of CPython's that its group stands for.
    origins: tuple[list[Native], ...]
    #: For each instruction, where else control may go than its opcode says: to a handler,
    #: or to the target of an unsupported jump.
    hidden_edges: tuple[tuple[int, ...], ...]
    natives: list[Native]
    #: The names of the frame's slots: locals, then other cells, then free variables.
    slots: tuple[str, ...]
    #: Those of the slots that the function's prologue fills with cells.
    cells: frozenset[str]
    #: Whether a frame of this code can be handed to CPython at all.
    resumable: bool
    #: The index of the first instruction after the prologue.
    body: int


def is_module(code: CodeType) -> bool:
    """Whether this is the top level of a module, or of a string given to `exec`."""
    return code.co_name == "<module>" and not code.co_flags & inspect.CO_OPTIMIZED


@per_code
def listing(code: CodeType) -> Listing:
    """Decode `code`, once."""
    natives = read(code)
    slots = _slot_names(code)
    delegating = _delegations(natives, code)
    groups = [
        (run, delegating.get(run[-1]) or _translate(run, code, slots))
        for run in _runs(natives, delegating)
    ]

    # The ending of a loop is in no run, so a jump to it lands on what follows.
    starts: dict[Native, int] = {}
    count = 0
    for run, steps in groups:
        starts |= dict.fromkeys(run, count)
        count += len(steps)
    for native in reversed(natives):
        count = starts.setdefault(native, count)

    body = starts[next(native for native in natives if native.name == "RESUME")] + 1
    is_class_body = not (code.co_flags & inspect.CO_OPTIMIZED or is_module(code))
    resumable = not (is_class_body or code.co_flags & _SUSPENDS)
    instructions: list[Instruction] = []
    origins: list[list[Native]] = []
    hidden_edges: list[tuple[int, ...]] = []
    line = code.co_firstlineno
    for run, steps in groups:
        native = run[-1]
        line = (native.location and native.location.lineno) or line
        columns, catcher = _columns(native), _users_handler(native)
        handler = starts[catcher] if catcher else None
        # Before a comprehension's MAKE_CELL, a slot that should hold a cell is empty.
        safe = resumable and len(instructions) >= body and native.name != "MAKE_CELL"
        for opcode, arg in steps:
            hidden: tuple[int, ...] = (starts[native.handler.target],) if native.handler else ()
            if native.target and opcode in JUMPS:
                arg = starts[native.target]
            elif native.target and opcode is Opcode.UNSUPPORTED:
                hidden += (starts[native.target],)
            instructions.append(Instruction(opcode, arg, line, columns, safe, handler))
            origins.append(run)
            hidden_edges.append(hidden)
            safe = False

    first_free = len(slots) - len(code.co_freevars)
    made = (each.arg for each in instructions[:body] if each.opcode is Opcode.MAKE_CELL)
    cells = frozenset((*made, *slots[first_free:]))
    return Listing(
        tuple(instructions),
        tuple(origins),
        tuple(hidden_edges),
        natives,
        slots,
        cells,
        resumable,
        body,
    )


def _slot_names(code: CodeType) -> tuple[str, ...]:
    """Name each slot, renaming a comprehension's variable that hides a free variable."""
    own = dict.fromkeys(code.co_varnames + code.co_cellvars)
    free = code.co_freevars
    return (*(f"{name}.inner" if name in free else name for name in own), *free)


def _delegations(natives: list[Native], code: CodeType) -> dict[Native, list[Step]]:
    """The steps for the instructions of each `yield from` statement. Its ending has none."""
    found: dict[Native, list[Step]] = {}
    if code.co_flags & inspect.CO_ITERABLE_COROUTINE:
        return found
    for k in (k for k, x in enumerate(natives) if x.name == "GET_YIELD_FROM_ITER"):
        start, _, send, _, _, back, *rest = natives[k : k + 9]
        if send.name != "SEND" or back.target is not send or send.target not in rest:
            continue
        ending = rest[rest.index(send.target) :][: 1 + (send.target.name == "END_SEND")]
        is_shared = any(x.target is ending[-1] and x is not send for x in natives)
        if ending[-1].name == "POP_TOP" and not is_shared:
            found[start], found[send] = [_apply(iter, 1)], [(Opcode.FOR_ITER, None)]
            found[back] = [(Opcode.POP, None), (Opcode.JUMP, None)]
            found |= {x: [] for x in ending}
    return found


def _runs(natives: list[Native], delegating: dict[Native, list[Step]]) -> Iterator[list[Native]]:
    """Divide the instructions where CPython can be stopped, dropping the endings of loops."""
    start = 0
    while start < len(natives):
        if natives[start].name == "END_FOR":
            start += len(LOOP_ENDING)
            continue
        stop = start + 1
        if delegating.get(natives[start]) == []:
            start = stop
            continue
        if stop < len(natives) and natives[stop].name == "SEND" and natives[stop] in delegating:
            stop += 1  # With the None that it sends.
        while natives[stop - 1].name in ("KW_NAMES", "PRECALL") or (
            stop < len(natives) and natives[stop].name == "CALL_KW"
        ):
            stop += 1
        yield natives[start:stop]
        start = stop


def _columns(native: Native) -> tuple[int, int] | None:
    place = native.location
    if place is None or place.col_offset is None or place.end_col_offset is None:
        return None
    return (place.col_offset, place.end_col_offset) if place.lineno == place.end_lineno else None


def _users_handler(native: Native) -> Native | None:
    """Look past the handlers that the compiler adds to comprehensions and generators."""
    handler = native.handler
    while handler and handler.target.name in _ADDED_HANDLERS:
        handler = handler.target.handler
    return handler.target if handler else None


def _translate(run: list[Native], code: CodeType, slots: tuple[str, ...]) -> list[Step]:
    name, arg = run[-1].name, run[-1].arg
    if name.endswith("_NAME") and is_module(code):
        if name == "LOAD_NAME":
            return [(Opcode.LOAD_GLOBAL, code.co_names[arg])]
        name = {"STORE_NAME": "STORE_GLOBAL", "DELETE_NAME": "DELETE_GLOBAL"}.get(name, name)
    if name == "DELETE_GLOBAL":  # As with a local, storing NULL unbinds.
        return [_NULL, (Opcode.STORE_GLOBAL, code.co_names[arg])]
    if name in _FIXED:
        return _FIXED[name]
    if name in _ON_SLOTS:
        return [(_ON_SLOTS[name], slots[arg])]
    if name in _ON_NUMBERS:
        return [(_ON_NUMBERS[name], arg)]
    if name in _ON_NAMES:
        return [(_ON_NAMES[name], code.co_names[arg])]
    if name in _BUILDS:
        return [(Opcode.BUILD, (_BUILDS[name], arg))]
    if name in _GROWS:
        method, count = _GROWS[name]
        return [(Opcode.GROW, (method, arg, count))]
    if name in ("CALL", "CALL_KW"):
        named = run[0].name in ("KW_NAMES", "LOAD_CONST")
        return [(Opcode.CALL, (arg, code.co_consts[run[0].arg] if named else ()))]
    return (
        _translate_load(name, arg, code)
        or _translate_jump(name)
        or _translate_operation(name, arg)
        or [(Opcode.UNSUPPORTED, name)]
    )


def _translate_load(name: str, arg: int, code: CodeType) -> list[Step] | None:
    def load(opcode: Opcode, index: int, to_call: int) -> list[Step]:
        return [(opcode, code.co_names[index]), *(PREPARE_CALL if to_call else ())]

    match name:
        case "LOAD_CONST":
            return [(Opcode.CONST, code.co_consts[arg])]
        case "RETURN_CONST":
            return [(Opcode.CONST, code.co_consts[arg]), (Opcode.RETURN, None)]
        case "LOAD_COMMON_CONSTANT":
            return [(Opcode.CONST, _COMMON_CONSTANTS[arg])]
        case "LOAD_GLOBAL":
            return load(Opcode.LOAD_GLOBAL, arg >> 1, arg & 1)
        case "LOAD_ATTR" if VERSION >= (3, 12):
            return load(Opcode.LOAD_ATTR, arg >> 1, arg & 1)
        case "LOAD_ATTR" | "LOAD_METHOD":
            return load(Opcode.LOAD_ATTR, arg, name == "LOAD_METHOD")
        case "LOAD_SUPER_ATTR":
            return load(Opcode.LOAD_SUPER_ATTR, arg >> 2, arg & 1)
        case "LOAD_SPECIAL":
            return [(Opcode.LOAD_SPECIAL, _SPECIAL_METHODS[arg]), *PREPARE_CALL]
    return None


def _translate_jump(name: str) -> list[Step] | None:
    """Translate a jump, leaving its target to be filled in."""
    is_none = [(Opcode.CONST, None), _apply(operator.is_, 2)]
    match name.replace("_FORWARD", "").replace("_BACKWARD", ""):
        case "JUMP" | "JUMP_NO_INTERRUPT":
            return [(Opcode.JUMP, None)]
        case "POP_JUMP_IF_TRUE":
            return [(Opcode.JUMP_IF_TRUE, None)]
        case "POP_JUMP_IF_FALSE":
            return [(Opcode.JUMP_IF_FALSE, None)]
        case "POP_JUMP_IF_NONE":
            return [*is_none, (Opcode.JUMP_IF_TRUE, None)]
        case "POP_JUMP_IF_NOT_NONE":
            return [*is_none, (Opcode.JUMP_IF_FALSE, None)]
        case "FOR_ITER":
            return [(Opcode.FOR_ITER, None)]
    return None


def _translate_operation(name: str, arg: int) -> list[Step] | None:
    match name:
        case "BINARY_OP":
            return [_apply(_BINARY[arg], 2)]
        case "COMPARE_OP":
            compare = _apply(_COMPARISONS[arg >> _COMPARISON_SHIFT], 2)
            to_bool = VERSION >= (3, 13) and arg & 16
            return [compare, _apply(operator.truth, 1)] if to_bool else [compare]
        case "IS_OP":
            return [_apply(operator.is_not if arg else operator.is_, 2)]
        case "CONTAINS_OP":
            contains = [_SWAP, _apply(operator.contains, 2)]
            return [*contains, _apply(operator.not_, 1)] if arg else contains
        case "CALL_INTRINSIC_1" if arg in _INTRINSICS:
            return [_apply(_INTRINSICS[arg], 1)]
        case "BUILD_SLICE":
            return [_apply(slice, arg)]
        case "BUILD_MAP":
            return [(Opcode.BUILD, (dict, 2 * arg))]
        case "CONVERT_VALUE":
            return [_apply(_CONVERSIONS[arg], 1)]
        case "FORMAT_VALUE":
            convert = [_apply(_CONVERSIONS[arg & 3], 1)] if arg & 3 else []
            if not arg & 4:
                return [*convert, _apply(format, 1)]
            return [*([_SWAP, *convert, _SWAP] if convert else ()), _apply(format, 2)]
        case "UNPACK_SEQUENCE":
            return [(Opcode.UNPACK, (arg, None))]
        case "UNPACK_EX":
            return [(Opcode.UNPACK, (arg & 255, arg >> 8))]
        case "CALL_FUNCTION_EX":
            has_keywords = VERSION >= (3, 14) or arg & 1
            return [*(() if has_keywords else (_NULL,)), (Opcode.CALL_STAR, None)]
        case "MAKE_FUNCTION":
            parts = tuple(part for bit, part in enumerate(_FUNCTION_PARTS) if arg >> bit & 1)
            return [(Opcode.MAKE_FUNCTION, parts)]
        case "SET_FUNCTION_ATTRIBUTE":
            return [(Opcode.SET_FUNCTION_PART, _FUNCTION_PARTS[arg.bit_length() - 1])]
    return None
