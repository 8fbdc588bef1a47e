"""Short one-dimensional arrays, such as positions and colours, with a register for each element.

    self.position += self.velocity * dt      ->      x += vx * dt;  y += vy * dt

NumPy takes some 500 ns for any operation on so few numbers. Here each element is one of NumPy's
scalars, whose checks exit wherever NumPy would warn. A result is virtual, and so is allocated only
if it is stored. A real array's length is predicted, like its dtype, and is checked at each use.

An operation that finds no such vectors is tried as a loop. See `small_arrays.py`.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from tracejit import tuning
from tracejit.ir.originals import np
from tracejit.objects.core import boxing
from tracejit.objects.core.narrowing import as_number, class_of, resolve
from tracejit.objects.core.path import Path
from tracejit.objects.model import kinds
from tracejit.objects.model.kinds import DTYPES, Kind
from tracejit.objects.model.shapes import steady_length
from tracejit.objects.model.values import NONE, Const, Form, Num, Outcome, Ref, Value, is_none
from tracejit.objects.operations import arrays, mathematics, numbers, sequences, small_arrays
from tracejit.objects.operations.registry import intrinsic
from tracejit.objects.operations.views import View, view_of

#: Gives one element of a result of some kind, from the matching elements of the operands.
Rule = Callable[..., Num | None]
#: What a call of NumPy on a few numbers takes, in nanoseconds.
_SAVING = 400


def note_saving(p: Path) -> None:
    p.step.cost -= _SAVING


def new_vector(p: Path, elements: Sequence[Num]) -> Value:
    note_saving(p)
    fields: dict[int, Value] = {k: Num(x.kind, x.reg) for k, x in enumerate(elements)}
    return p.virtual(Form.VECTOR, (DTYPES[elements[0].kind], 1), fields)


def kind_given(function: Callable[..., Any], *examples: Any) -> Kind | None:
    """The kind of the elements that NumPy gives for these arguments, if they are unboxed."""
    try:
        with np.errstate(all="ignore"):
            found = kinds.kind(function(*examples).dtype.type)
    except Exception:
        return None
    return found if found in DTYPES else None


def example_of(elements: Sequence[Num]) -> Any:
    return np.ones(len(elements), DTYPES[elements[0].kind])


def checked_length(p: Path, view: View, axis: int = 0, hint: int | None = None) -> int | None:
    """The length of an axis, if it is short. `hint` is what it has to be to suit other operands."""
    length, found = view.predicted_length(p, axis), view.length(p, axis)
    if length is not None and hint in (None, length):
        if found.constant is None:
            view.predict(p, axis, p.fn.icmp("eq", found, length))
        return length
    if length is None and hint is not None:
        p.require(p.fn.icmp("eq", found, hint), "two arrays differ in length")
        return hint
    return None


def _items_of(p: Path, value: Value) -> list[Value] | None:
    if class_of(p, value) not in (list, tuple):
        return None
    if (items := sequences.known_items(p, value)) is not None or class_of(p, value) is tuple:
        return items
    ref = boxing.real(p, value)
    if (length := steady_length(ref.shape.lengths())) is None or len(
        ref.shape.part("item").predicted()
    ) != 1:
        return None
    p.predict(p.fn.icmp("eq", sequences.size(p, ref), length), ref.reg, ref.shape)
    return [sequences.item_at(p, ref, p.word(k)) for k in range(length)]


def _listed(p: Path, value: Value, kind: Kind | None) -> list[Num] | None:
    items = _items_of(p, value) or []
    found = [x for x in (as_number(p, resolve(p, x)) for x in items) if x]
    if not 0 < len(found) == len(items) <= tuning.LONGEST_VECTOR:
        return None
    kind = kind or kind_given(np.array, [x.kind.cls(1) for x in found])
    return [arrays.converted(p, x, kind) for x in found] if kind else None


def elements_of(
    p: Path, value: Value, hint: int | None = None, kind: Kind | None = None
) -> list[Num] | None:
    """Those of a resolved vector, or of the array that a list or a tuple would become."""
    if p.failures:
        return None
    if (view := view_of(p, value)) is None:
        found = _listed(p, value, kind)
        return found if found and hint in (None, len(found)) else None
    if view.rank != 1 or (length := checked_length(p, view, 0, hint)) is None:
        return None
    found = [view.load(p, [p.word(k)]) for k in range(length)]
    return [arrays.converted(p, x, kind) for x in found] if kind else found


def is_array(p: Path, value: Value) -> bool:
    return class_of(p, value) is np.ndarray


def common_length(p: Path, operands: Sequence[Value]) -> int | None:
    views = filter(None, (view_of(p, x) for x in operands))
    return next(filter(None, (view.predicted_length(p) for view in views if view.rank == 1)), None)


def _each(p: Path, function: Any, rule: Rule, operands: Sequence[Value]) -> list[Num] | None:
    """The elements of `function(*operands)`. Where all of those are numbers, there is one."""
    hint, columns, examples = common_length(p, operands), list[list[Num]](), []
    for value in operands:
        if (number := as_number(p, value)) is not None:
            columns.append([number])
            examples.append(example_for(value, number))
        elif (elements := elements_of(p, value, hint)) is not None:
            columns.append(elements)
            examples.append(example_of(elements))
            hint = len(elements)
        else:
            return None
    if p.failures or (kind := kind_given(function, *examples)) is None:
        return None
    found = []
    for k in range(hint or 1):
        result = rule(p, kind, *(x[k % len(x)] for x in columns))
        if result is None or result.kind is not kind:
            return None
        found.append(result)
    return found


def example_for(value: Value, operand: View | Num) -> Any:
    if isinstance(operand, View):
        return np.ones((2,) * operand.rank, DTYPES[operand.element])
    return value.value if type(value) is Const else operand.kind.cls(1)


def _in_a_loop(p: Path, function: Any, rule: Rule, values: Sequence[Value]) -> View | None:
    """The same for arrays that are small, but are not vectors of a steady length."""
    operands = [x for x in (as_number(p, x) or view_of(p, x) for x in values) if x]
    views = [x for x in operands if isinstance(x, View)]
    widest = max(views, key=lambda x: (x.rank, small_arrays.suits(p, x)), default=None)
    if len(operands) < len(values) or widest is None or not small_arrays.suits(p, widest):
        return None
    if (kind := kind_given(function, *map(example_for, values, operands))) is None:
        return None

    def element(*given: Num) -> Num:
        if (result := rule(p, kind, *given)) is None or result.kind is not kind:
            raise small_arrays.Declined
        return result

    try:
        result = small_arrays.mapped(p, kind, element, widest, operands)
    except small_arrays.Declined:
        return None
    note_saving(p)
    return result


def copied(p: Path, array: Value, kind: Kind) -> View | None:
    """A small array's elements, converted to this kind."""
    return _in_a_loop(
        p, lambda x: x.astype(DTYPES[kind]), lambda p, _, x: arrays.converted(p, x, kind), [array]
    )


def mapped(p: Path, function: Any, rule: Rule, *operands: Value) -> Value | None:
    """What an elementwise function of NumPy gives for resolved vectors and numbers."""
    if (found := _each(p, function, rule, operands)) is None:
        return (result := _in_a_loop(p, function, rule, operands)) and result.whole
    if any(as_number(p, x) is None for x in operands):
        return new_vector(p, found)
    note_saving(p)
    return found[0]


def _overwrite(p: Path, view: View, elements: Sequence[Num]) -> None:
    """All has been read by now, so it is of no account whether the operands overlap the target."""
    view.require_writeable(p)
    for k, element in enumerate(elements):
        view.store(p, [p.word(k)], element)
    note_saving(p)


def operator_rule(operation: Any) -> Rule:
    def rule(p: Path, kind: Kind, left: Num, right: Num) -> Num | None:
        if operation is operator.pow and right.reg.constant == 0.5 and kind is kinds.NP_FLOAT:
            return Num(kind, mathematics.evaluate(p, "sqrt", [numbers.to_float(p, left)]))
        return numbers.binary(p, operation, left, right)

    return rule


def _register_binary(plain: Any, in_place: Any = None) -> None:
    rule = operator_rule(plain)

    @intrinsic(plain)
    def apply(p: Path, left: Value, right: Value) -> Outcome:
        return (
            mapped(p, plain, rule, left, right) if is_array(p, left) or is_array(p, right) else None
        )

    def update(p: Path, left: Value, right: Value) -> Outcome:
        if as_number(p, left) is not None:
            return apply(p, left, right)
        if (view := view_of(p, left)) is None:
            return None
        if (found := _each(p, in_place, rule, (left, right))) is not None:
            _overwrite(p, view, found)
        elif type(view.whole) is Ref and (result := _in_a_loop(p, in_place, rule, (left, right))):
            small_arrays.overwrite(p, view, result)
        else:
            return None
        return left

    if in_place is not None:
        intrinsic(in_place)(update)


def _register_unary(operation: Any) -> None:
    @intrinsic(operation)
    def apply(p: Path, value: Value) -> Outcome:
        if not is_array(p, value):
            return None
        return mapped(p, operation, lambda p, _, x: numbers.unary(p, operation, x), value)


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"):
    _register_binary(getattr(operator, f"__{_name}__"), getattr(operator, f"__i{_name}__"))
for _operation in numbers.COMPARISONS:
    _register_binary(_operation)
for _unary in (operator.neg, operator.invert, abs):
    _register_unary(_unary)


@intrinsic(operator.setitem, resolved=2)
def _assign(p: Path, array: Value, key: Value, value: Value) -> Outcome:
    """`v[:] = w`, or a store to a row, a column or a small slice."""
    if p.failures or (whole := view_of(p, array)) is None:
        return None
    value, parts = resolve(p, value), sequences.slice_parts(p, key)
    target = array if parts and all(map(is_none, parts)) else arrays.subscript(p, array, key)
    if target is None or (view := view_of(p, target)) is None:
        return None
    number, length = as_number(p, value), view.predicted_length(p)
    if number is not None:
        found = [arrays.converted(p, number, whole.element)] * (length or 0)
    else:
        found = elements_of(p, value, length, whole.element) or []
    if view.rank == 1 and found and checked_length(p, view, 0, len(found)):
        _overwrite(p, view, found)
        return NONE
    if type(view.whole) is not Ref or not small_arrays.suits(p, view):
        return None
    source = arrays.converted(p, number, view.element) if number else copied(p, value, view.element)
    if source is None or (isinstance(source, View) and source.rank > view.rank):
        return None
    small_arrays.overwrite(p, view, source)
    note_saving(p)
    return NONE
