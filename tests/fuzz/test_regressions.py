"""Programs that once broke the contract, shrunk."""

import contextlib

import compiled_path
import pytest

from fuzz import gradients
from fuzz.oracle import judge
from fuzz.programs import Call, Parameter, Program
from fuzz.worker import Worker

PROGRAMS = {
    "a masked load stays before a later store": Program(
        """\
def f(a, b, n, m, k):
    u, v = a.copy(), b.copy()
    a[:] = 0
    b[:] = 0
    return [u.sum(), v.max()], []
""",
        (Parameter("a", "float64", "n"), Parameter("b", "int64", "n")),
        (Call(35, 1, 1), Call(3, 1, 1, seed=1)),
    ),
    "the unused part of a union is not converted": Program(
        """\
def f(b, c, p, y, n, m, k):
    s = y
    for i in range(k):
        s = b[1] + 0
    for i in range(k):
        s = s + p[k] * 3
    c += s.real
    return [], []
""",
        (
            Parameter("b", "float64", "n"),
            Parameter("c", "float64", "m"),
            Parameter("p", "int64", "m"),
            Parameter("y", "int"),
        ),
        (Call(31, 8, 1),),
    ),
    "an exit copes with the unused part of a union": Program(
        """\
def f(b, d, p, y, n, m, k):
    for i in range(1, k):
        if p @ p <= p[p[p[m]]]:
            b[0] = k
            y += 2 if d[n, 1] >= p[p[m]] else d[1, m]
    return [], []
""",
        (
            Parameter("b", "bool", "n"),
            Parameter("d", "float64", "nm"),
            Parameter("p", "int64", "m", fill="m"),
            Parameter("y", "int"),
        ),
        (Call(30, 5, 2),),
    ),
    "a sum stays accurate when a short axis grows": Program(
        """\
def f(a, n, m, k):
    tenths = a * 0 + 0.1
    return [], [tenths[:, 1:].sum(), tenths.sum(1)]
""",
        (Parameter("a", "float32", "nm"),),
        (Call(999, 7, 1), Call(9, 70_000, 1)),
    ),
    "a size in bytes does not wrap": Program(
        """\
def f(n, m, k):
    t = np.zeros(n << k)
    t[m] = 1
    return [t[m] + t[:3].sum()], []
""",
        (),
        (Call(10, 3, 0), Call(2**31, 2**39, 30)),
    ),
    "a huge step takes one element": Program(
        "def f(a, n, m, k):\n    return [a[::m] * 2, a[::k] * 2], []\n",
        (Parameter("a", "int64", "n"),),
        (Call(63, 2**63 - 1, -(2**63)),),
    ),
    "a NumPy bool minus an unsigned scalar wraps silently": Program(
        "def f(a, b, n, m, k):\n    return [(a[0] > 99) - (b[0] | 1)], []\n",
        (Parameter("a", "float64", "n"), Parameter("b", "uint8", "n")),
        (Call(2, 1, 1),),
    ),
    "work that ran ahead of a failed bounds check does not warn": Program(
        "def f(a, c, p, n, m, k):\n    a += p\n    return [0 % c[:, p].T], []\n",
        (
            Parameter("a", "int8", "mm", "F", "real"),
            Parameter("c", "uint8", "mm", "F", "real"),
            Parameter("p", "int32", "m", "C", "m"),
        ),
        (Call(4099, 257, 3, 941),),
    ),
    "a computed length of one has no say in a concatenation's order": Program(
        "def f(b, c, n, m, k):\n"
        "    parts = [b.T[:, 1:], np.broadcast_to(c[:, 1], (m, n))[:, :1]]\n"
        "    return [np.concatenate(parts, 1).T], []\n",
        (Parameter("b", "uint16", "nm", "reversed"), Parameter("c", "uint16", "nk")),
        (Call(65, 7, 2), Call(2, 130, 2)),
    ),
    "a transposed square keeps its memory in its own shape": Program(
        "def f(b, n, m, k):\n    return [b.T.reshape((n, m)), b], []\n",
        (Parameter("b", "bool", "nm"),),
        (Call(5, 5, 3), Call(5, 6, 3), Call(7, 7, 3)),
    ),
    "what a branch shows of a quotient stays in the branch": Program(
        "def f(a, y, n, m, k):\n"
        "    for i in range(n):\n"
        "        half, rest = (i - 5) // 2, i % (2 * i - 3)\n"
        "        if i >= 5:\n"
        "            a[(i - 5) // 2] += 1\n"
        "        if 2 * i - 3 > 0:\n"
        "            a[i % (2 * i - 3)] += 2\n"
        "        a[half] += 10\n"
        "        a[rest] += 100\n"
        "    return [], []\n",
        (Parameter("a", "int64", "n"), Parameter("y", "int")),
        (Call(9, 1, 1), Call(3, 1, 1)),
    ),
    "zeros that a loop has filled are freed under the GIL": Program(
        "def f(a, n, m, k):\n"
        "    work = np.zeros(n)\n"
        "    for i in range(1, n):\n"
        "        work[i] = work[i - 1] + a[i]\n"
        "    a += work\n"
        "    for i in range(1, n):\n"
        "        a[i] -= a[i - 1]\n"
        "    return [], []\n",
        (Parameter("a", "float64", "n"),),
        (Call(40, 1, 1),),
    ),
    "a NumPy bool cannot be rounded": Program(
        "def f(a, n, m, k):\n    return [round(a[0])], []\n",
        (Parameter("a", "bool", "n"),),
        (Call(2, 1, 1),),
    ),
    "a division stays behind the check of its divisor": Program(
        """\
def f(a, b, p, n, m, k):
    global offset
    v3 = a
    for i6 in range(3):
        if p[1] >= 0:
            pass
        else:
            if p[m] >= b[n]:
                pass
            offset = n
        i8 = -1
        while i8 < m:
            i8 += 1
            a[i6] = n / i6
        for i10 in range(n):
            if v3[i10::1] % 4 >= 2:
                pass
    return ([], [])
""",
        (
            Parameter("a", "bool", "n", "C", "real"),
            Parameter("b", "bool", "n", "C", "real"),
            Parameter("p", "int64", "m", "C", "m"),
        ),
        (Call(4, 7, 3, 668, ""),),
    ),
    "a reshape ignores the stride of an axis of length one": Program(
        """\
def f(c, n, m, k):
    global offset
    r2 = np.concatenate([c[::1, ::-3]], None)
    return ([r2], [])
""",
        (Parameter("c", "int64", "nm", "C", "real"),),
        (Call(8, 1, 3, 34, ""),),
    ),
    "a kernel that NumPy runs does not warn ahead of a failing check": Program(
        """\
def f(a, b, p, n, m, k):
    global offset
    v1 = b[p]
    s3 = (np.arange(k)[..., None] % np.arange(k)).sum()
    for i4 in range(n):
        a -= s3 != 0
    bump(b[1::2], np.pad(b[:1:2], 1)[2:])
    return ([], [])
""",
        (
            Parameter("a", "float32", "n", "C", "edges"),
            Parameter("b", "float32", "n", "C", "whole"),
            Parameter("p", "int64", "n", "C", "n"),
        ),
        (Call(1, 15, 4, 626, "same"),),
    ),
    "an invariant division stays behind another check": Program(
        """\
def f(d, p, x, n, m, k):
    global offset
    for i6 in range(m):
        s7 = divmod(x, i6)[1]
        d[i6, i6] = 0.5 / (p[i6 % n] - p[i6 % n])
    return ([], [])
""",
        (
            Parameter("d", "float32", "mm", "C", "whole"),
            Parameter("p", "int32", "n", "C", "m"),
            Parameter("x", "float", "", "C", "real"),
        ),
        (Call(5, 7, 2, 412, ""),),
    ),
    "work that leaves a loop does not warn ahead of its checks": Program(
        """\
def f(b, n, m, k):
    global offset
    for i3 in range(k):
        b[m] += np.arange(k) / np.arange(k) % 4 @ (np.arange(k) % 4)
    return ([], [])
""",
        (Parameter("b", "float32", "m", "reversed", "real"),),
        (Call(130, 0, 2, 777, ""),),
    ),
    "a choice of numbers enters a loop that makes it an array": Program(
        """\
def f(a, d, y, n, m, k):
    for i1 in range(1, k):
        y = a[i1]
    for i3 in range(n):
        y += d % 4
    return ([y], [])
""",
        (Parameter("a", "uint64", "n"), Parameter("d", "uint64", "nk"), Parameter("y", "int")),
        (Call(65, 9, 3, 859, ""),),
    ),
    "the root of negative infinity in float16": Program(
        """\
def f(c, n, m, k):
    return [], [c ** 0.5]
""",
        (Parameter("c", "float16", "nk", "C", "edges"),),
        (Call(32, 8, 2, 875, ""),),
    ),
    "a broadcast operand has no say in the order, even when it is cast": Program(
        """\
def f(a, b, c, n, m, k):
    return [c.T + a, np.where(a, c.T, 1), np.where(c.T > 0, a, c.T), b.sum(1)], []
""",
        (
            Parameter("a", "float32", "nm", "last"),
            Parameter("b", "int32", "nmk", "first"),
            Parameter("c", "float64", "mn"),
        ),
        (Call(17, 15, 2, 42, ""),),
    ),
    "both arms of a branch divide the same number": Program(
        """\
def f(b, c, n, m, k):
    for j in range(m):
        for i in range(n):
            b[i, j] *= (c[i, j] + 1) / max(0.5, c[i, j - 1])
    return [], []
""",
        (Parameter("b", "float64", "nm"), Parameter("c", "int64", "nm")),
        (Call(65, 7, 4, 813, ""),),
    ),
    "a number that may be complex is real on this path": Program(
        """\
def f(b, n, m, k):
    return [math.floor(b[0] if n > 9 else 0.5)], []
""",
        (Parameter("b", "complex128", "n"),),
        (Call(7, 3, 3, 454, ""),),
    ),
    "parts whose widths are equal only at run time": Program(
        """\
def f(b, c, n, m, k):
    return [np.vstack([b[0, m, 1::2], c[1::2]])], []
""",
        (Parameter("b", "int64", "nmk"), Parameter("c", "int64", "k")),
        (Call(7, 130, 2, 906, ""),),
    ),
    "an empty temporary has no say in the order of its reduction": Program(
        """\
def f(c, d, n, m, k):
    return [((d.T[..., None] + c[0, :-2]).real >= 0).any(axis=2)], []
""",
        (
            Parameter("c", "complex128", "nk", "padded", "real"),
            Parameter("d", "float64", "mn", "C", "edges"),
        ),
        (Call(15, 9, 2, 691, "shifted"),),
    ),
    "an empty temporary has no say in the order of an einsum": Program(
        """\
def f(a, n, m, k):
    return [np.einsum("ijk->ji", a * 2), np.einsum("ijk->ij", a.transpose(1, 0, 2) * 2)], []
""",
        (Parameter("a", "int64", "nkm"),),
        (Call(5, 3, 4), Call(5, 0, 4)),
    ),
    "an evaluated gather does not fill memory with its broadcast indices": Program(
        """\
def f(a, p, n, m, k):
    np.take(a, p, 1, mode="clip")
    return [], []
""",
        (Parameter("a", "int8", "nm"), Parameter("p", "int32", "n", "C", "n")),
        (Call(20011, 65, 4, 12),),
    ),
    "a view that a branch passes on is still that object": Program(
        """\
def f(a, b, n, m, k):
    v2 = (b - a)[::1]
    if v2[0] != 0:
        a = v2
    return [a, v2], []
""",
        (Parameter("a", "float64", "n", "F", "whole"), Parameter("b", "float64", "n", "C", "real")),
        (Call(32, 31, 4, 261),),
    ),
    "a view that a loop passes on is made before it is looked up": Program(
        """\
def f(c, p, n, m, k):
    v2 = c[:, 1, 1]
    v3 = c[n, 0, :][..., None].astype(np.uint64)[1, :]
    c = (c[::1, ::1, :] - v3[p[0]])[:, :, :]
    v4 = np.empty((n, k), np.float32)
    for i9, e10 in enumerate(v2 != 3):
        c = v4 + c
    return [c], []
""",
        (Parameter("c", "int32", "nmk", "C", "edges"), Parameter("p", "int32", "m", "F", "n")),
        (Call(33, 33, 4, 756),),
    ),
    "a Python int and a NumPy bool wrap without a warning": Program(
        """\
def f(a, p, y, n, m, k):
    return [y + a[1]], []
""",
        (
            Parameter("a", "bool", "m", "reversed", "whole"),
            Parameter("p", "int64", "n", "C", "n"),
            Parameter("y", "int", "", "C", "edges"),
        ),
        (Call(20011, 5, 4, 657, "same"),),
    ),
    "two kernels share a view whose base repeats an earlier one": Program(
        """\
def f(a, n, m, k):
    v = np.arange(n) + 0.0
    v[-2:] = v[:2]
    v[:2].view(v.dtype)[:] += np.dot(a[:1].real, (a[1:][..., None] + v[1::-1]).real)
    return [v], []
""",
        (Parameter("a", "complex128", "k", "step", "whole"),),
        (Call(65, 17, 2, 334, "same"),),
    ),
    "an axis of length one has no say in the order of an einsum": Program(
        """\
def f(a, b, n, m, k):
    return [np.einsum('ij,kj', b.T, a)], []
""",
        (
            Parameter("a", "int32", "mn", "first", "real"),
            Parameter("b", "uint8", "nm", "first", "real"),
        ),
        (Call(1, 9, 2, 317), Call(3, 9, 2, 317)),
    ),
    "no safepoint follows a kernel that always exits": Program(
        """\
def f(a, b, c, d, p, x, y, n, m, k):
    global offset
    with np.errstate(all='ignore'):
        pass

    def g4():
        return d.argmax() + 0
    y = g4()
    return ([d.T[p[0], :-1:2, :]], [])
""",
        (
            Parameter("a", "int32", "nk", "C", "real"),
            Parameter("b", "int32", "mn", "C", "real"),
            Parameter("c", "int32", "n", "first", "whole"),
            Parameter("d", "int32", "nmk", "C", "real"),
            Parameter("p", "int64", "m", "C", "m"),
            Parameter("x", "float", "", "C", "real"),
            Parameter("y", "int", "", "C", "edges"),
        ),
        (Call(16, 0, 3, 309, "shifted"),),
    ),
}


@pytest.fixture(scope="module")
def worker():
    with contextlib.closing(Worker(judge, timeout=60)) as worker:
        yield worker


EXITING = [
    "an exit copes with the unused part of a union",
    "a huge step takes one element",
    "work that ran ahead of a failed bounds check does not warn",
    "a NumPy bool cannot be rounded",
    "a division stays behind the check of its divisor",
    "a kernel that NumPy runs does not warn ahead of a failing check",
    "an invariant division stays behind another check",
    "work that leaves a loop does not warn ahead of its checks",
    "parts whose widths are equal only at run time",
    "a view that a loop passes on is made before it is looked up",
    "no safepoint follows a kernel that always exits",
]
#: It has to fill 400 MB, four times over, to come near the worker's limit on memory.
SLOW = "an evaluated gather does not fill memory with its broadcast indices"


@pytest.mark.exits("the program raises, or overflows a kernel's integers", name=EXITING)
@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=pytest.mark.slow) if x == SLOW else x for x in PROGRAMS]
)
def test_program_keeps_the_contract(name, worker):
    verdict = worker.judge(PROGRAMS[name])
    assert not verdict.kind, verdict.text
    compiled_path.check(verdict.stats)


@pytest.mark.no_jit_here("a child process runs the program; the verdict says that it compiled")
def test_a_gradient_loads_the_positions_of_a_slice_from_memory():
    source = """\
def f(a, b, p, x, y, n, m, k):
    v1 = a == p[:, None, None]
    b[p, :, 1] *= v1[p, :, 2]
    b += a[n // 2, :, 0] @ v1[n - 1, ::-1, 0]
    for i in range(k):
        s = a[i % n, 0, i]
        a -= p[p[i % n]]
        a += s.real
    v1, b = (b, v1)
    w = a[:, ::-1, :] <= p[:][:, None, None]
    v1[w] += v1[w] + (a[::-1, ::-1, :] + 1)[::-1, :, :][w]
    v2 = v1 * b
    mixed = blend(v1[::-1, :, ::-1] + v2[:, :, ::-1], v2[n // 2, 0, k // 2])
    return [x, mixed], [np.fmin(abs(v1[:, :, ::-1]), 9).sum(-1)]
"""
    arrays = (Parameter(name, "float64", "nmk", "C", "real") for name in "ab")
    numbers = Parameter("x", "float64", "", "C", "real"), Parameter("y", "int", "", "C", "real")
    parameters = *arrays, Parameter("p", "int32", "n", "C", "n"), *numbers
    with contextlib.closing(Worker(gradients.judge)) as worker:
        verdict = worker.judge(Program(source, parameters, (Call(7, 5, 3, 844, ""),)))
    assert (verdict.kind, verdict.compiled) == ("", True), verdict.text
