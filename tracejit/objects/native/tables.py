"""Shared machine code that searches dicts, sets and the attributes of instances.

A search follows CPython's own sequence of probes, and runs no Python code. Its key need not be an
object: it may be a number or a tuple that exists only in registers. Where only the key's own
`__eq__` or `__hash__` could tell, the answer is `UNSURE`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tracejit.backend.builder import Function, Module, Reg
from tracejit.objects.native import access, layout
from tracejit.objects.native.access import Memory, has_class, held, is_null, read, widened
from tracejit.objects.native.boxes import define

#: How a comparison of keys comes out. A search gives the address of what it found, or one of the
#: first two. A hash that is `NO_HASH` is unsure.
DIFFERENT, UNSURE, SAME = 0, 1, 2
NO_HASH = -1

_MODULUS = (1 << 61) - 1
_PRIMES = 11400714785074694791, 14029467366897019727, 2870177450012600261
_PERTURB_SHIFT, _LINEAR_PROBES = 5, 9
_TYPE_HASH, _TYPE_COMPARE = 120, 200
#: Tuples that are nested more deeply are compared by CPython, which may raise RecursionError.
_DEEPEST_TUPLE = 32

#: Emits the comparison of a stored key with the one that is sought.
Comparison = Callable[[Reg], Reg]


def hash_of_int(value: Reg) -> Reg:
    """Right for any int of less than 61 bits. See `is_own_hash`."""
    return value.fn.select(value.fn.icmp("eq", value, -1), value.like(-2), value)


def is_own_hash(value: Reg) -> Reg:
    return value.fn.icmp("ult", value + (_MODULUS - 1), 2 * _MODULUS - 1)


def _mix(total: Reg, lane: Reg) -> Reg:
    total = total + lane * _PRIMES[1]
    return (total << 31 | total >> 33) * _PRIMES[0]


def _finish(total: Reg, length: Reg) -> Reg:
    total = total + (length ^ (_PRIMES[2] ^ 3527539))
    return total.fn.select(total.fn.icmp("eq", total, -1), total.like(1546275796), total)


def hash_of_tuple(fn: Function, hashes: Sequence[Reg]) -> Reg:
    total = fn.const("i64", _PRIMES[2])
    for lane in hashes:
        total = _mix(total, lane)
    return _finish(total, fn.const("i64", len(hashes)))


def _inherits(instance: Reg, slot: int, base: str) -> Reg:
    own, inherited = (
        read(cls, slot, "ptr", Memory.HEAD)
        for cls in (access.class_of(instance), instance.fn.symbol(base))
    )
    return instance.fn.icmp("eq", own, inherited)


def _behaves_as(instance: Reg, base: str) -> Reg:
    return _inherits(instance, _TYPE_HASH, base) & _inherits(instance, _TYPE_COMPARE, base)


def _hash(module: Module) -> None:
    fn = define(module, "py_hash", "i64", "ptr")
    (key,) = fn.parameters
    with fn.when(has_class(key, "PyUnicode_Type")):
        known = read(key, layout.STR_HASH, "i64", Memory.HEAD)
        with fn.when(fn.icmp("ne", known, NO_HASH)):
            fn.ret(known)
    with fn.when(has_class(key, "PyLong_Type")):
        value, is_short = access.short_int(key)
        with fn.when(is_short):
            fn.ret(hash_of_int(value))
    with fn.when(_behaves_as(key, "PyTuple_Type")):
        total = fn.variable(fn.const("i64", _PRIMES[2]))
        with fn.count(fn.const("i64", 0), length := access.length_of(key)) as k:
            lane = fn.call("py_hash", "i64", held(access.tuple_slot(key, k)))
            with fn.when(fn.icmp("eq", lane, NO_HASH)):
                fn.ret(lane)
            fn.store(_mix(fn.load(total, "i64"), lane), total)
        fn.ret(_finish(fn.load(total, "i64"), length))
    is_plain = _behaves_as(key, "PyBaseObject_Type") | fn.icmp("eq", key, fn.symbol("python.None"))
    for symbol in _PLAIN_KEYS:
        is_plain |= has_class(key, symbol)
    with fn.when(is_plain):
        fn.ret(fn.call("PyObject_Hash", "i64", key))
    fn.ret(fn.const("i64", NO_HASH))


_PLAIN_KEYS = (
    *("PyUnicode_Type", "PyLong_Type", "PyFloat_Type", "PyBool_Type", "PyBytes_Type"),
    *("class.int64", "class.float64", "PyFrozenSet_Type"),
)


def _verdict(is_same: Reg) -> Reg:
    return is_same.fn.select(is_same, is_same.fn.const("i64", SAME), DIFFERENT)


def compare_with_int(key: Reg, value: Reg) -> Reg:
    """Compare a stored key with an int of less than 61 bits. The common case is inline."""
    fn, outcome = key.fn, key.fn.alloca("i64")
    short, other, done = fn.label(), fn.label(), fn.label()
    fn.branch(has_class(key, "PyLong_Type"), is_int := fn.label(), other)
    fn.begin(is_int)
    stored, is_short = access.short_int(key)
    fn.branch(is_short, short, other)
    fn.begin(short)
    fn.store(_verdict(fn.icmp("eq", stored, value)), outcome)
    fn.jump(done)
    fn.begin(other)
    fn.store(fn.call("py_same_int", "i64", key, value), outcome)
    fn.begin(done)
    return fn.load(outcome, "i64")


def compare_with_tuple(key: Reg, parts: Sequence[Comparison]) -> Reg:
    fn, outcome = key.fn, key.fn.alloca("i64")
    done = fn.label()

    def require(condition: Reg, otherwise: Reg) -> None:
        fn.store(otherwise, outcome)
        fn.branch(condition, onward := fn.label(), done)
        fn.begin(onward)

    require(_behaves_as(key, "PyTuple_Type"), fn.const("i64", UNSURE))
    require(fn.icmp("eq", access.length_of(key), len(parts)), fn.const("i64", UNSURE))
    fn.store(fn.const("i64", SAME), outcome)
    for position, compare in enumerate(parts):
        verdict = compare(held(access.tuple_slot(key, position)))
        require(fn.icmp("eq", verdict, SAME), verdict)
    fn.begin(done)
    return fn.load(outcome, "i64")


def _same_int(module: Module) -> None:
    fn = define(module, "py_same_int", "i64", "ptr", "i64")
    key, value = fn.parameters
    with fn.when(has_class(key, "class.int64")):
        fn.ret(_verdict(fn.icmp("eq", read(key, layout.CONTENTS, "i64", Memory.HEAD), value)))
    with fn.when(has_class(key, "PyLong_Type") | has_class(key, "PyBool_Type")):
        fn.ret(_verdict(fn.icmp("eq", fn.call("py_int_value", "i64", key), value)))
    fn.ret(fn.const("i64", UNSURE))


def _is_ascii(item: Reg) -> Reg:
    fn, flags = item.fn, layout.IS_COMPACT | layout.IS_ASCII
    is_text = has_class(item, "PyUnicode_Type")
    state = fn.select(is_text, access.at(item, layout.STR_STATE), fn.symbol("objects.null"))
    return fn.icmp("eq", widened(state, 0, "i8") & flags, flags)


def _same(module: Module) -> None:
    """Compare two objects as a container does: by identity first."""
    fn = module.function("same_within", "i64", ["ptr", "ptr", "i64"])
    left, right, depth = fn.parameters
    with fn.when(fn.icmp("eq", left, right)):
        fn.ret(fn.const("i64", SAME))
    with fn.when(_behaves_as(left, "PyTuple_Type") & _behaves_as(right, "PyTuple_Type")):
        length = access.length_of(left)
        with fn.when(fn.icmp("ne", length, access.length_of(right)) | fn.icmp("eq", depth, 0)):
            fn.ret(fn.const("i64", UNSURE))
        with fn.count(fn.const("i64", 0), length) as k:
            items = (held(access.tuple_slot(each, k)) for each in (left, right))
            verdict = fn.call("same_within", "i64", *items, depth - 1)
            with fn.when(fn.icmp("ne", verdict, SAME)):
                fn.ret(verdict)
        fn.ret(fn.const("i64", SAME))
    with fn.when(_is_ascii(left) & _is_ascii(right)):
        with fn.when(fn.icmp("ne", length := access.length_of(left), access.length_of(right))):
            fn.ret(fn.const("i64", DIFFERENT))
        data = (fn.offset(each, layout.ASCII_DATA) for each in (left, right))
        fn.ret(_verdict(fn.icmp("eq", fn.call("memcmp", "i32", *data, length), 0)))
    with fn.when(has_class(right, "PyLong_Type")):
        value, is_short = access.short_int(right)
        with fn.when(is_short):
            fn.ret(compare_with_int(left, value))
    is_plain = fn.const("i1", 0)
    for symbol in _PLAIN_KEYS[:-1]:
        is_plain |= has_class(left, symbol)
    with fn.when(is_plain & fn.icmp("eq", access.class_of(left), access.class_of(right))):
        is_equal = fn.call("PyObject_RichCompareBool", "i32", left, right, fn.const("i32", 2))
        fn.ret(_verdict(fn.icmp("eq", is_equal, 1)))
    fn.ret(fn.const("i64", UNSURE))

    fn = define(module, "py_same", "i64", "ptr", "ptr")
    fn.ret(fn.call("same_within", "i64", *fn.parameters, fn.const("i64", _DEEPEST_TUPLE)))


def _answer(fn: Function, verdict: int) -> Reg:
    return fn.convert("inttoptr", fn.const("i64", verdict), "ptr")


def _try_key(key: Reg, compare: Comparison, found: Reg) -> None:
    fn, verdict = key.fn, compare(key)
    with fn.when(fn.icmp("ne", verdict, DIFFERENT)):
        fn.ret(fn.select(fn.icmp("eq", verdict, SAME), found, _answer(fn, UNSURE)))


def _entries(keys: Reg) -> Reg:
    bits = widened(keys, layout.KEYS_INDEX_BITS, "i8", Memory.SIZE)
    return keys.fn.offset(keys, (bits.like(1) << bits) + layout.KEYS_INDICES)


def search_dict(table: Reg, sought: Reg, compare: Comparison) -> None:
    """The body of a function that gives the slot of the key whose hash is `sought`."""
    fn, keys = table.fn, read(table, layout.DICT_KEYS, "ptr", Memory.SIZE)
    with fn.when(~is_null(read(table, layout.DICT_VALUES, "ptr", Memory.SIZE)), rare=True):
        fn.ret(_answer(fn, UNSURE))
    bits = widened(keys, layout.KEYS_SIZE_BITS, "i8", Memory.SIZE)
    width = widened(keys, layout.KEYS_INDEX_BITS, "i8", Memory.SIZE) - bits
    mask, entries = (bits.like(1) << bits) - 1, _entries(keys)
    has_hashes = fn.icmp("eq", widened(keys, layout.KEYS_KIND, "i8", Memory.SIZE), 0)
    place, perturb = fn.alloca("i64"), fn.alloca("i64")
    fn.store(sought & mask, place)
    fn.store(sought, perturb)
    fn.begin(probe := fn.label())
    # An index has 1, 2, 4 or 8 bytes. Entries follow the last, so 8 can always be read.
    position, spare = fn.load(place, "i64"), 64 - (bits.like(8) << width)
    raw = fn.value(
        f"load i64, {fn.offset(keys, (position << width) + layout.KEYS_INDICES)}, align 1", "i64"
    )
    index = fn.binary("ashr", raw << spare, spare)
    with fn.when(fn.icmp("eq", index, -1)):
        fn.ret(access.null(fn))
    with fn.when(fn.icmp("sge", index, 0)):
        pair = fn.offset(entries, fn.select(has_hashes, index * 24 + 8, index * 16))
        key = held(pair)
        where = fn.select(has_hashes, fn.offset(pair, -8), fn.offset(key, layout.STR_HASH))
        with fn.when(fn.icmp("eq", fn.load(where, "i64"), sought)):
            _try_key(key, compare, fn.offset(pair, 8))
    fn.store(rest := fn.load(perturb, "i64") >> _PERTURB_SHIFT, perturb)
    fn.store((position * 5 + rest + 1) & mask, place)
    fn.jump(probe)


def search_set(members: Reg, sought: Reg, compare: Comparison) -> None:
    """The same for a set, giving the address of the member."""
    fn, mask = members.fn, read(members, layout.SET_MASK, "i64", Memory.SIZE)
    table = read(members, layout.SET_TABLE, "ptr", Memory.SIZE)
    place, perturb = fn.alloca("i64"), fn.alloca("i64")
    fn.store(sought & mask, place)
    fn.store(sought, perturb)
    fn.begin(probe := fn.label())
    first = fn.load(place, "i64")
    has_room = fn.icmp("ule", first + _LINEAR_PROBES, mask)
    with fn.count(first, first + fn.select(has_room, first.like(_LINEAR_PROBES + 1), 1)) as k:
        key = held(entry := fn.offset(table, k * 16))
        with fn.when(is_null(key)):
            fn.ret(access.null(fn))
        with fn.when(fn.icmp("eq", fn.load(fn.offset(entry, 8), "i64"), sought)):
            _try_key(key, compare, entry)
    fn.store(rest := fn.load(perturb, "i64") >> _PERTURB_SHIFT, perturb)
    fn.store((first * 5 + rest + 1) & mask, place)
    fn.jump(probe)


def _own_dict(instance: Reg) -> Reg:
    """The dict of an instance whose class has shared keys, or null."""
    fn, table = instance.fn, read(instance, layout.INSTANCE_DICT, "ptr", Memory.SIZE)
    is_values = fn.convert("trunc", fn.convert("ptrtoint", table, "i64"), "i1")
    return fn.select(is_values, access.null(fn), table)


def _values(module: Module) -> None:
    """An instance's values, if they are in the order of its class's shared keys, or else null."""
    fn = define(module, "py_values", "ptr", "ptr")
    (instance,) = fn.parameters
    with fn.when(~is_null(table := _own_dict(instance))):
        # The collector ignores a dict of plain values, and would not hear of a store to these.
        with fn.when(fn.icmp("eq", fn.call("PyObject_GC_IsTracked", "i32", table), 0), rare=True):
            fn.call("PyObject_GC_Track", "void", table)
        shared = read(access.class_of(instance), layout.SHARED_KEYS, "ptr", Memory.SIZE)
        is_shared = fn.icmp("eq", read(table, layout.DICT_KEYS, "ptr", Memory.SIZE), shared)
        values = read(table, layout.DICT_VALUES, "ptr", Memory.SIZE)
        fn.ret(fn.select(is_shared, values, access.null(fn)))
    if layout.VERSION >= (3, 13):
        flags = widened(access.class_of(instance), layout.TYPE_FLAGS, "i32")
        with fn.when(fn.icmp("eq", flags & layout.HAS_INLINE_VALUES, 0)):
            fn.ret(access.null(fn))
        size = read(access.class_of(instance), layout.TYPE_SIZE, "i64", Memory.HEAD)
        in_use = read(values := fn.offset(instance, size), layout.VALUES_IN_USE, "i8", Memory.SIZE)
        fn.ret(fn.select(fn.icmp("ne", in_use, 0), values, access.null(fn)))
    elif layout.VERSION == (3, 12):
        tagged = read(instance, layout.INSTANCE_DICT, "ptr", Memory.SIZE)
        fn.ret(fn.select(is_null(tagged), tagged, fn.offset(tagged, 1)))
    else:
        fn.ret(read(instance, layout.INSTANCE_VALUES, "ptr", Memory.SIZE))


def _attribute(module: Module) -> None:
    """The slot of `name` in an instance of any layout, or null. `usual` is its shared position."""
    fn = define(module, "py_attribute", "ptr", "ptr", "ptr", "i64")
    instance, name, usual = fn.parameters
    with fn.when(~is_null(values := fn.call("py_values", "ptr", instance))):
        slot = fn.offset(values, usual * 8 + layout.VALUES_HEAD)
        fn.ret(fn.select(fn.icmp("slt", usual, 0), access.null(fn), slot))
    with fn.when(is_null(table := _own_dict(instance))):
        fn.ret(table)
    keys = read(table, layout.DICT_KEYS, "ptr", Memory.SIZE)
    is_plain = fn.icmp("eq", widened(keys, layout.KEYS_KIND, "i8", Memory.SIZE), 1)
    count = read(keys, layout.KEYS_ENTRY_COUNT, "i64", Memory.SIZE)
    with fn.when(is_plain & fn.icmp("ult", usual, count)):
        pair = fn.offset(_entries(keys), usual * 16)
        with fn.when(fn.icmp("eq", held(pair), name)):
            fn.ret(fn.offset(pair, 8))
    sought = fn.call("py_hash", "i64", name)
    search_dict(table, sought, lambda key: fn.call("py_same", "i64", key, name))


def _has_attribute(module: Module) -> None:
    """Whether an instance of a class that is partly written in C may have `name` in its dict."""
    fn = define(module, "py_has_attribute", "i32", "ptr", "ptr")
    instance, name = fn.parameters
    with access.collector_off(fn):
        place = fn.call("_PyObject_GetDictPtr", "ptr", instance)
    with fn.when(is_null(place)):
        fn.ret(fn.const("i32", 1))
    with fn.when(is_null(table := fn.load(place, "ptr"))):
        fn.ret(fn.const("i32", 0))
    fn.ret(fn.call("PyDict_Contains", "i32", table, name))


def add_to(module: Module) -> None:
    for part in (_same_int, _same, _hash, _values, _attribute, _has_attribute):
        part(module)
