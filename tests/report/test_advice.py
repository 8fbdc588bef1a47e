"""`explain` blames the very operation that keeps a loop in Python, and its advice works.

Each example is a pair of functions. The second follows the advice that is given for the first.
"""

import itertools
import logging

import numpy as np
import pytest

import tracejit
from tracejit.reasons import Reason
from tracejit.report.places import without_literals

pytestmark = pytest.mark.no_jit_here("a report runs nothing")

X = np.linspace(1, 9, 20_000)
RECORDS = np.zeros(len(X), [("mass", "f8"), ("label", object)])
ROWS = X[:, None].tolist()
LOG = logging.getLogger("quiet")
TABLE = {k: k / 2 for k in range(10)}
TEXT = "ab" * (len(X) // 2)


class Tank:
    def __init__(self, level=0.0):
        self.level = level


TANKS = [Tank(level) for level in X]


def least(x):
    out = np.zeros(len(x))
    for i in range(2, len(x)):
        out[i] = np.union1d(x[i - 2 : i], [])[0]
    return out


def least_written_out(x):
    out = np.zeros(len(x))
    for i in range(2, len(x)):
        out[i] = x[i - 2 : i].min()
    return out


def complex_max(x):
    z, total = x + 1j, 0j
    for i in range(1, len(x)):
        total += np.max(z[i - 1 : i + 1])
    return total


def complex_max_of_parts(x):
    z, total = x + 1j, 0j
    for i in range(1, len(x)):
        total += np.max(z.real[i - 1 : i + 1]) + 1j
    return total


def list_argument(x):
    total = 0.0
    for i in range(len(x)):
        total += np.max([x[j] for j in range(i, min(i + 5, len(x)))])
    return total


def array_argument(x):
    total = 0.0
    for i in range(len(x)):
        total += np.max(x[i : i + 5])
    return total


def field_of_many(x):
    for i in range(len(x)):
        TANKS[i].level = x[i]
    return TANKS[len(x) - 1].level


def array_for_the_field(x):
    levels = np.empty(len(x))
    for i in range(len(x)):
        levels[i] = x[i]
    return levels[-1]


def sequence(x):
    total = 0.0
    for i in range(len(x)):
        total += ROWS[i][0] * x[i]
    return total


def sequence_as_array(x, items=X[:, None]):
    total = 0.0
    for i in range(len(x)):
        total += items[i][0] * x[i]
    return total


def keyed(x):
    total = 0.0
    for value in x:
        total += TABLE[int(value)]
    return total


def keys_numbered(x):
    total, table = 0.0, np.array([TABLE[k] for k in range(10)])
    for value in x:
        total += table[int(value)]
    return total


def appends_rows(x):
    rows = []
    for i in range(len(x) - 1):
        rows.append(x[i : i + 2] * 2)
    return np.array(rows)


def stores_rows(x):
    rows = np.empty((len(x) - 1, 2))
    for i in range(len(x) - 1):
        rows[i] = x[i : i + 2] * 2
    return rows


def text(x):
    total = 0.0
    for i in range(len(x)):
        total += x[i] if TEXT[i] == "a" else 0.0
    return total


def codes(x, letters=np.array(list(map(ord, TEXT)))):  # noqa: B008
    total = 0.0
    for i in range(len(x)):
        total += x[i] if letters[i] == 97 else 0.0
    return total


def prints(x):
    total = 0.0
    for value in x:
        total += value
        print(end="")
    return total


def logs(x):
    total = 0.0
    for value in x:
        total += value
        LOG.debug("%g", total)
    return total


def logs_afterwards(x):
    total = 0.0
    for value in x:
        total += value
    LOG.debug("%g", total)
    return total


def prints_afterwards(x):
    total = 0.0
    for value in x:
        total += value
    print(end="")
    return total


def records(x):
    for i in range(len(x)):
        RECORDS["mass"][i] = x[i]
    return x[-1]


def plain_numbers(x, mass=RECORDS["mass"].copy()):  # noqa: B008
    for i in range(len(x)):
        mass[i] = x[i]
    return x[-1]


def halvings(value):
    return 0 if value < 1 else 1 + halvings(value / 2)


def recursion(x):
    total = 0
    for value in x:
        total += halvings(value)
    return total


def recursion_as_loop(x):
    total = 0
    for value in x:
        while value >= 1:
            value, total = value / 2, total + 1
    return total


EXAMPLES = [
    (Reason.LIBRARY_CALL, "np.union1d(x[i - 2 : i], [])", least, least_written_out),
    (Reason.NO_NATIVE_FORM, "np.max(z[i - 1 : i + 1])", complex_max, complex_max_of_parts),
    (Reason.LIST_ARGUMENT, "np.max([", list_argument, array_argument),
    (Reason.FIELD_OF_MANY, "TANKS[i].level", field_of_many, array_for_the_field),
    (Reason.SEQUENCE, "ROWS[i]", sequence, sequence_as_array),
    (Reason.KEYED_CONTAINER, "TABLE[int(value)]", keyed, keys_numbered),
    (Reason.APPENDS_OBJECT, "rows.append(", appends_rows, stores_rows),
    (Reason.TEXT, "TEXT[i]", text, codes),
    (Reason.OUTPUT, "print(", prints, prints_afterwards),
    (Reason.OPAQUE_CALL, "LOG.debug(", logs, logs_afterwards),
    (Reason.OPAQUE_OPERATION, 'RECORDS["mass"]', records, plain_numbers),
    (Reason.RECURSION, "halvings(value / 2)", recursion, recursion_as_loop),
]


def flat(explanation):
    return " ".join(str(explanation).split())


def underlined(explanation):
    """The source text over each row of carets."""
    lines = str(explanation).splitlines()
    return [
        lines[k - 1][line.index("^") : line.rindex("^") + 1]
        for k, line in enumerate(lines)
        if set(line.strip()) == {"^"}
    ]


def is_all_native(function, *args):
    explanation = tracejit.jit(function).explain(*args)
    return (
        explanation.kernels and not explanation.causes and "loop in Python" not in str(explanation)
    )


@pytest.mark.parametrize(
    ("reason", "culprit", "before", "after"), EXAMPLES, ids=[x[0].name for x in EXAMPLES]
)
def test_following_the_advice_compiles_the_loop(reason, culprit, before, after, traces_only):
    explanation = tracejit.jit(before).explain(X)
    note = next(note for note in explanation.causes if note.reason is reason)
    assert any(text.startswith(culprit) for text in underlined(explanation))
    assert note.remedy in flat(explanation)
    assert is_all_native(after, X)
    np.testing.assert_allclose(after(X[:50]), before(X[:50]))


@pytest.mark.parametrize("function", [field_of_many, sequence, keyed, text, recursion])
def test_a_loop_that_the_object_compiler_takes_is_not_told_to_change(function):
    explanation = tracejit.jit(function).explain(X)
    assert explanation.verdict.startswith("native on Python's objects")
    assert not explanation.causes and not underlined(explanation)


def lazy_generator(x):
    squares = (value * value for value in x)
    return list(itertools.accumulate(squares))[-1]


def generator_in_place(x):
    total = 0.0
    for value in x:
        total += value * value
    return total


def unpacks_by_data(x):
    first, *rest = x[: int(x[1]) + 1]
    return first + rest[0] + x.sum()


def unpacks_as_told(x, count=2):
    first, *rest = x[:count]
    return first + rest[0] + x.sum()


def many_types(x):
    kinds = (np.int8, np.int16, np.int32, np.uint8, np.uint16, np.uint32, np.uint64, np.float16)
    found = None
    for k, kind in enumerate((*kinds, np.float32, np.complex64, str, bool)):
        if x[k] < 0:
            found = kind(1), (k,) * k
    return x.sum() if found is None else 0.0


def one_type(x):
    found = -1
    for k in range(12):
        if x[k] < 0:
            found = k
    return x.sum() if found < 0 else 0.0


def inspects_frame(x):
    total = (x * x).sum()
    return locals()["total"]


def hot_code(x):
    return (x * x).sum()


def resizes(x):
    y = x * 2
    y.resize(10)
    return y + 1


def resizes_by_copying(x):
    return (x * 2)[:10] + 1


@pytest.mark.parametrize(
    ("reason", "before", "after"),
    [
        (Reason.LAZY_GENERATOR, lazy_generator, generator_in_place),
        (Reason.NOT_CONSTANT, unpacks_by_data, unpacks_as_told),
        (Reason.MANY_TYPES, many_types, one_type),
        (Reason.INSPECTS_FRAME, inspects_frame, hot_code),
        (Reason.COUNTS_REFERENCES, resizes, resizes_by_copying),
    ],
    ids=lambda x: x.name if type(x) is Reason else "",
)
def test_following_the_advice_removes_the_break(reason, before, after, traces_only):
    assert reason in [note.reason for note in tracejit.jit(before).explain(X).notes]
    explanation = tracejit.jit(after).explain(X)
    assert explanation.kernels
    assert not explanation.notes
    np.testing.assert_allclose(after(X[:50]), before(X[:50]))


def test_a_cause_that_may_be_stored_has_none_of_the_sources_literals(traces_only):
    def f(x):
        total = 0.0
        for value in x:
            total += TABLE[int(value * 54321) % 10]
        return total

    [fallback] = tracejit.jit(f).explain(X).notes
    assert "TABLE[int(value * ...) % ...]" in fallback.cause
    assert without_literals("seen['a]b', k2]") == "seen[..., k2]"


def test_the_culprits_line_is_labelled():
    lines = str(tracejit.jit(least).explain(X)).splitlines()
    assert next(line for line in lines if "np.union1d" in line).startswith("NEEDS PYTHON")


def test_the_costliest_cause_comes_first_and_cold_breaks_take_one_line():
    def f(x, short, long):
        LOG.debug("starting")
        for i in range(short):
            x[i] = np.nanmedian(x[:3], 0)
        for i in range(long):
            x[i] = np.nanquantile(x[:3], 0.1, 0)
        LOG.debug("done")
        LOG.debug("really")

    explain = tracejit.jit(f).explain
    assert underlined(explain(X, 2000, 9000)) == [
        "np.nanquantile(x[:3], 0.1, 0)",
        "np.nanmedian(x[:3], 0)",
    ]
    assert underlined(explain(X, 9000, 2000)) == [
        "np.nanmedian(x[:3], 0)",
        "np.nanquantile(x[:3], 0.1, 0)",
    ]
    assert underlined(explain(X, 2, 9000)) == ["np.nanquantile(x[:3], 0.1, 0)"]
    last = explain(X, 2000, 9000).messages[-1]
    assert last.startswith("3 graph breaks outside hot loops")
    assert "\n" not in last


def test_a_loop_over_whole_arrays_is_not_told_to_change():
    def f(x):
        for _ in range(10):
            x = np.unwrap(x * 0.5)
        return x

    text = flat(tracejit.jit(f).explain(X))
    assert "It costs little" in text
    assert Reason.LIBRARY_CALL.value[1] not in text


def test_a_scalar_loop_is_not_said_to_work_on_whole_arrays():
    def f(gap):
        total = 0.0
        for i, j in itertools.combinations(range(len(gap)), 2):
            total += gap[i, j]
        return total

    assert "It costs little" not in flat(tracejit.jit(f).explain(np.ones((100, 100))))


def test_a_statement_in_a_function_of_its_own_spares_the_rest():
    def flatten(a):
        a.shape = (a.size,)

    def f(a):
        flatten(a)
        return X * 2

    def g(a):
        a.shape = (a.size,)
        return X * 2

    def explained(function):
        return tracejit.jit(function, hot=0).explain(np.ones((2, 2)))

    assert not explained(g).kernels
    assert "a function of its own" in flat(explained(g))
    assert explained(f).kernels


@pytest.mark.falls_back("the function is still cold")
def test_only_arrays_are_said_to_have_strides():
    jitted = tracejit.jit(lambda x, name: x * 2 if name == "a" * 30 else x, hot=9)
    jitted(X, "a" * 30), jitted(X, "b" * 30)
    assert jitted.stats().rows[-1].retraced_because == "name was str, now another str"
