"""The meaning of each node that is not control flow, as one Python expression."""

from __future__ import annotations

import types
from collections.abc import Callable, Iterable
from typing import Any

from tracejit import numpy_internals
from tracejit.ir import strong_zeros, support, unit_axes
from tracejit.ir.elements import flags_of
from tracejit.ir.names import Names
from tracejit.ir.nodes import Node
from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import BUILTINS, math, np
from tracejit.ir.poly import Index, Poly, atoms, evaluate, spell, split, substitute
from tracejit.ir.python.operations import Operation
from tracejit.ir.python.spelling import is_statement, spell_operation
from tracejit.ir.values import AXES, Access, Array, Operand, Scalar, Value, is_array, type_of

_OPERATORS = {
    np.add: "{} + {}", np.subtract: "{} - {}", np.multiply: "{} * {}", np.divide: "{} / {}",
    np.floor_divide: "{} // {}", np.remainder: "{} % {}", np.power: "{} ** {}",
    np.left_shift: "{} << {}", np.right_shift: "{} >> {}", np.bitwise_and: "{} & {}",
    np.bitwise_or: "{} | {}", np.bitwise_xor: "{} ^ {}", np.less: "{} < {}",
    np.less_equal: "{} <= {}", np.greater: "{} > {}", np.greater_equal: "{} >= {}",
    np.equal: "{} == {}", np.not_equal: "{} != {}", np.negative: "-{}", np.positive: "+{}",
    np.absolute: "abs({})", np.invert: "~{}", Fn.PYTHON_DIVIDE: "{} / {}",
}  # fmt: skip
_PYTHON_ONLY = {
    np.logical_not: "not {}", np.minimum: "min({}, {})", np.maximum: "max({}, {})",
    Fn.WHERE: "{1} if {0} else {2}", Fn.REAL: "{}.real", Fn.IMAG: "{}.imag",
    Fn.COMPLEX: "complex({}, {})",
}  # fmt: skip
_OVERFLOWS = {Fn.ADD_OVERFLOWS: "+", Fn.SUBTRACT_OVERFLOWS: "-", Fn.MULTIPLY_OVERFLOWS: "*"}
_ON_ARRAYS = {
    Fn.WHERE: "np.where({}, {}, {})", Fn.REAL: "np.real({}).copy()",
    Fn.IMAG: "np.imag({}).copy()",
}  # fmt: skip
_ALIASES = {Fn.RESHAPE: "{0}.reshape({1})", Fn.REAL: "{0}.real", Fn.IMAG: "{0}.imag"}
COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)


def _on_scalars(node: Node) -> str | None:
    """A form for scalars that means the same as the ufunc's call, at a tenth of its cost."""
    kind, kinds = node.result.type, [type_of(x) for x in node.inputs]
    if not all(type(x) is Scalar for x in (kind, *kinds)):
        return None
    if node.fn is np.isfinite and kind.weak and kinds[0].dtype == np.float64:
        return "math.isfinite({})"
    if node.fn is Fn.WHERE and kinds[1] == kinds[2] == kind:
        return _PYTHON_ONLY[Fn.WHERE]
    if node.fn in COMPARISONS and kinds[0] == kinds[1] and kinds[0].dtype.kind != "c":
        return _OPERATORS[node.fn] if kinds[0].weak == kind.weak else None
    return None


def _may_flag(node: Node) -> bool:
    """Whether it is floating-point arithmetic that NumPy would report errors from."""
    if node.op is Op.SCATTER:
        return node.fn is not None
    is_arithmetic = node.op in (Op.MAP, Op.REDUCE, Op.ROUTINE) and isinstance(node.fn, np.ufunc)
    return is_arithmetic and node.result.type.dtype.kind == "f"


class Speller:
    """Spells operands and nodes. What has no literal gets a name in `namespace`."""

    def __init__(
        self, name: Callable[[Value], str], describe: Callable[[Any], str] | None = None
    ) -> None:
        """With `describe`, constants are spelled by that function instead."""
        self.name, self._describe = name, describe
        self.namespace: dict[str, Any] = {"np": np, "math": math, "support": support}
        self.namespace.update(__builtins__=BUILTINS, ndarray=np.ndarray)
        self._constants: dict[int, str] = {}
        #: Whether NumPy's scalars are written out, which reads better but makes them each time.
        self.spells_numbers = True

    def constant(self, value: Any) -> str:
        if self._describe is not None:
            return self._describe(value)
        if id(value) not in self._constants:
            self._constants[id(value)] = name = f"c{len(self._constants)}"
            self.namespace[name] = value
        return self._constants[id(value)]

    def operand(self, operand: Any) -> str:
        cls = type(operand)
        if cls is Value:
            return self.name(operand)
        if cls is Poly:
            text = spell(operand, self.name)
            return text if operand.atom else f"({text})"
        if (cls is int and abs(operand) < 2**200) or (cls is float and math.isfinite(operand)):
            return f"({operand!r})" if repr(operand)[0] == "-" else repr(operand)
        if cls in (bool, str, bytes) or operand is None:
            return repr(operand)
        is_number = isinstance(operand, np.floating | np.integer)
        if is_number and self.spells_numbers and np.isfinite(operand):
            return f"np.{operand.dtype}({operand.item()!r})"
        name = operand.__name__ if isinstance(operand, np.ufunc | type) else None
        if name and vars(np).get(name) is operand:
            return f"np.{name}"
        name = operand.__name__ if isinstance(operand, types.BuiltinFunctionType) else None
        if name and vars(math).get(name) is operand:
            return f"math.{name}"
        return self.constant(operand)

    def bare(self, operand: object) -> str:
        """For a place that needs no brackets."""
        return spell(operand, self.name) if type(operand) is Poly else self.operand(operand)

    def tuple(self, operands: Iterable[Operand]) -> str:
        items = [self.bare(operand) for operand in operands]
        return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"

    def expression(self, node: Node) -> str:
        """The value of the node, or for a write the statement."""
        if node.op in (Op.PYTHON, Op.REQUIRE, Op.APPEND):
            return spell_operation(node.fn, [*map(self.operand, node.inputs)], self.operand)
        if node.op is Op.ROUTINE and node.fn is not np.matmul:
            return self._routine_into_results(node)
        text: str = getattr(self, "_" + node.op.value)(node, *node.inputs)
        if node.quiet and _may_flag(node):
            text = f"support.unflagged(lambda: {text})"
        elif node.muted and flags_of(node):
            text = f"support.muting({node.muted}, lambda: {text})"
        if node.op in (Op.MAP, Op.REDUCE, Op.GATHER, Op.ROUTINE) and node.fn is not Fn.CAST:
            kind = node.result.type
            arrays = [x.type for x in (node.result, *node.inputs) if is_array(x)]
            plain = all(t.order == tuple(range(t.ndim)) for t in arrays)
            if isinstance(kind, Array) and not (plain and kind.ndim):
                return f"support.arranged({text}, {kind.order})"
        return text

    def _map(self, node: Node, *inputs: Operand) -> str:
        fn, kind = node.fn, node.result.type
        args = [self.operand(operand) for operand in inputs]
        weak = getattr(kind, "weak", False)
        if fn is Fn.CAST:
            return self._cast(kind, inputs[0])
        if fn is Fn.WITHIN:
            return f"{self.constant(np.True_)} if 0 <= {args[0]} < {args[1]} else np.False_"
        if fn in _OVERFLOWS:
            exact = f"int({args[0]}) {_OVERFLOWS[fn]} int({args[1]})"
            limits = np.iinfo(type_of(inputs[0]).dtype)
            return f"not {limits.min} <= {exact} <= {limits.max}"
        if node.python is not None:
            return f"support.quietly({self.operand(node.python)}, {', '.join(args)})"
        if weak and fn in _PYTHON_ONLY:
            return _PYTHON_ONLY[fn].format(*args)
        if node.scalar and fn in _OPERATORS:
            return _OPERATORS[fn].format(*args)
        if template := _on_scalars(node):
            return template.format(*args)
        if fn in _ON_ARRAYS:
            return _ON_ARRAYS[fn].format(*args) + ("" if isinstance(kind, Array) else "[()]")
        text = f"{self.operand(strong_zeros.OPS.get(fn, fn))}({', '.join(map(self.bare, inputs))})"
        return f"{kind.cls.__name__}({text})" if weak else text

    def _cast(self, kind: Any, operand: Operand) -> str:
        text, source = self.operand(operand), type_of(operand)
        target = f"np.{kind.dtype.type.__name__}"
        if isinstance(kind, Array):
            return f"support.cast({text}, {target}, {self.tuple(kind.shape)}, {kind.order})"
        if kind.weak:
            return f"{kind.cls.__name__}({text})"
        if np.can_cast(source.dtype, kind.dtype):
            return f"{target}({text})"
        return f"np.{source.dtype}({text}).astype({target})"

    def _iota(self, node: Node) -> str:
        return f"np.arange({self.bare(node.result.type.shape[0])})"

    def _reduce(self, node: Node, array: Value) -> str:
        axes, text = node.axes, self.name(array)
        if isinstance(node.fn, Fn):
            return f"{text}.{node.fn}({axes[0] if len(axes) == 1 else ''})"
        return f"{self.operand(node.fn)}.reduce({text}, {axes}, np.{array.type.dtype})"

    def _view(self, node: Node, base: Value, *indices: Index) -> str:
        kind = node.result.type
        own = AXES[: kind.ndim]
        starts = [substitute(index, dict.fromkeys(own, 0)) for index in indices]
        steps = [[(split(index, axis) or (0, 0))[0] for index in indices] for axis in own]
        moved = [[own.index(atom) for atom in atoms(index) if atom in own] for index in indices]
        used = [axis for group in moved for axis in group]
        repeats = any(k not in used and size != 1 for k, size in enumerate(kind.shape))
        is_locked = kind.access == Access.READ_ONLY and (repeats or kind.access != base.type.access)
        if any(len(group) > 1 for group in moved) or len(set(used)) < len(used):
            table = f"({', '.join(map(self.tuple, steps))},)"
            writeable = not (repeats or is_locked)
            args = f"{self.tuple(starts)}, {self.tuple(kind.shape)}, {table}, {writeable}"
            return self._with_strides(f"support.strided({self.name(base)}, {args})", kind, used)
        text = self._slices(node, starts, steps, moved)
        if len(used) < kind.ndim:
            reshaped = unit_axes.after_reshape(kind.shape, kind.strides).items()
            if not (repeats or is_locked) and all(kind.strides[k] == n for k, n in reshaped):
                return f"{text}.reshape({self.tuple(kind.shape)})"
            text += f"[{', '.join(':' if k in used else 'None' for k in range(kind.ndim))}]"
        if is_locked:
            text = f"np.broadcast_to({text}, {self.tuple(kind.shape)})"
        elif repeats:
            text = f"support.stretched({text}, {self.tuple(kind.shape)})"
        return self._with_strides(text, kind, used)

    def _with_strides(self, text: str, kind: Array, used: list[int]) -> str:
        """Set the strides of the axes that no index moves along, which `None` leaves at zero."""
        for axis, stride in enumerate(kind.strides):
            if axis not in used and stride != 0 and not kind.is_packed:
                text = f"support.with_stride({text}, {axis}, {self.bare(stride)})"
        return text

    def _slices(
        self, node: Node, starts: list[Index], steps: list[list[Index]], moved: list[list[int]]
    ) -> str:
        base, shape = node.array, node.result.type.shape
        items, trims = [], []
        for position, (start, group) in enumerate(zip(starts, moved, strict=True)):
            if not group:
                items.append(self.bare(start))
                continue
            size, step = shape[group[0]], steps[group[0]][position]
            trims.append(":" if step == 1 else f":{self.bare(size)}")
            if step != 1:
                items.append(f"{self.bare(start)}::{self.bare(step)}")
            elif start == 0 and size == base.type.shape[position]:
                items.append(":")
            else:
                items.append(f"{self.bare(start)}:{self.bare(start + size)}")
        text = f"{self.name(base)}[{', '.join(items if trims else [*items, '...'])}]"
        if set(trims) - {":"}:
            text += f"[{', '.join(trims)}]"
        used = [group[0] for group in moved if group]
        if used != sorted(used):
            text += f".transpose{tuple(used.index(axis) for axis in sorted(used))}"
        return text

    def _alias(self, node: Node, array: Value) -> str:
        kind = node.result.type
        dtype = repr(str(kind.dtype)) if kind.dtype.kind in "mM" else f"np.{kind.dtype}"
        if node.fn is Fn.FIELD:
            inner = kind.shape[array.type.ndim :]
            field = f"({dtype}, {self.tuple(inner)})" if inner else dtype
            return f"np.asarray({self.name(array)}).getfield({field}, {node.offset})"
        template = _ALIASES.get(node.fn, "{0}.view({2})")
        # Given the very shape that it has, and no -1, NumPy would keep an array's strides.
        shape = [-1 if k == node.inferred else n for k, n in enumerate(kind.shape)]
        return template.format(self.name(array), self.tuple(shape), dtype)

    def _alloc(self, node: Node, descriptor: Value | None = None) -> str:
        return self._empty(node.result.type, descriptor)

    def _empty(self, kind: Array, descriptor: Value | None = None) -> str:
        dtype = f"np.{kind.dtype}" if descriptor is None else self.name(descriptor)
        text = f"np.empty({self.tuple(kind.shape)}, {dtype})"
        if kind.order != tuple(range(kind.ndim)):
            text = f"support.empty({self.tuple(kind.shape)}, {dtype}, {kind.order})"
        return f"{text}.view(np.recarray)" if kind.dtype.type is np.record else text

    def _load(self, node: Node, array: Value, *indices: Index) -> str:
        return f"{self.name(array)}[{', '.join(map(self.bare, indices)) or '()'}]"

    def _store(self, node: Node, array: Value, value: Operand, *indices: Index) -> str:
        return f"{self._load(node, array, *indices)} = {self.bare(value)}"

    def _assign(self, node: Node, array: Value, value: Operand, *mask: Operand) -> str:
        if mask:
            args = f"{self.name(array)}, {self.bare(value)}, where={self.bare(mask[0])}"
            return f"np.copyto({args})"
        return f"{self.name(array)}[...] = {self.bare(value)}"

    def _positions(self, array: Value, indices: Iterable[Operand]) -> str:
        return f"support.clamped({self.name(array)}, {self.tuple(indices)})"

    def _gather(self, node: Node, array: Value, *indices: Operand) -> str:
        return f"{self.name(array)}[{self._positions(array, indices)}]"

    def _scatter(self, node: Node, array: Value, value: Operand, *indices: Operand) -> str:
        target, positions = self.name(array), self._positions(array, indices)
        if node.fn is None:
            return f"{target}[{positions}] = {self.bare(value)}"
        return f"{self.operand(node.fn)}.at({target}, {positions}, {self.bare(value)})"

    def _draw(self, node: Node, *operands: Operand) -> str:
        size = f", size={self.tuple(node.result.type.shape)}" if is_array(node.result) else ""
        if node.fn.__name__ == "permutation":
            size = f", {self.bare(node.result.type.size)}"
        elif node.fn.__name__ == "choice":  # With replacement it is another draw.
            size += ", replace=False"
        return f"{self.operand(node.fn)}({', '.join(map(self.bare, operands))}{size})"

    def _routine(self, node: Node, *arrays: Value) -> str:
        routine = strong_zeros.strong_matmul if node.strong else node.fn
        return f"{self.operand(routine)}({', '.join(map(self.name, arrays))})"

    def _routine_into_results(self, node: Node) -> str:
        """The results are made first, since their sizes need not follow from the operands'."""
        results = "".join(f"{self._empty(result.type)}, " for result in node.results)
        call = f"{self.operand(node.fn)}, {node.in_place}, {self.tuple(node.inputs)}, ({results})"
        call += "" if node.axis is None else f", {node.axis}"
        if node.quiet or node.fn in numpy_internals.NEVER_WARN:
            return f"support.unflagged(support.routine, {call})"
        return f"support.routine({call})"


def computation(node: Node) -> Callable[[Callable[[Value], Any]], Any]:
    """`compute` for one node, as a function that is quick to call again."""
    names = Names(readable=False)
    speller = Speller(names.of)
    code = compile(speller.expression(node), "<string>", "eval")

    def run(value_of: Callable[[Value], Any]) -> Any:
        with np.errstate(all="ignore"):
            return eval(code, speller.namespace | {name: value_of(x) for x, name in names.items()})

    return run


def compute(node: Node, value_of: Callable[[Value], Any]) -> Any:
    """Run one pure node in NumPy, quietly, on the values that `value_of` supplies."""
    return computation(node)(value_of)


def as_function(operation: Operation, count: int, filename: str) -> Any:
    """A function that applies the operation to a tuple of `count` operands."""
    names, speller = [f"x[{k}]" for k in range(count)], Speller(repr)
    text = spell_operation(operation, names, speller.operand)
    source = f"def run(x): {'' if is_statement(operation) else 'return '}{text}"
    exec(compile(source, filename, "exec"), speller.namespace)
    return speller.namespace["run"]


def concrete(operand: Operand, value_of: Callable[[Value], Any]) -> Any:
    if type(operand) is Value:
        return value_of(operand)
    if type(operand) is not Poly:
        return operand
    return value_of(operand.atom) if operand.atom else evaluate(operand, value_of)


def example_of(operand: Operand) -> Any:
    """What a scalar was in the traced call, or an estimate, or None."""

    def value_of(value: Value) -> Any:
        if value.example is None:
            if value.node is None or value.node.op is not Op.MAP or value.node.data:
                raise LookupError
            value.example = compute(value.node, value_of)
        return value.example

    try:
        return concrete(operand, value_of)
    except (LookupError, ArithmeticError, ValueError):
        return None


def estimate(size: Index, unknown: int = 256) -> int:
    """A likely value of a size, for choices that affect only speed."""

    def value_of(atom: Value) -> int:
        example = example_of(atom)
        return unknown if example is None else int(example)

    return max(evaluate(size, value_of), 1)
