"""Each rule of the verifiers rejects a small program that breaks only that rule."""

import ast
import inspect
import traceback
from dataclasses import replace

import numpy as np
import pytest
import verifying

import tracejit
from tracejit.ir import nest_verifier, verifier
from tracejit.ir.nest_verifier import verify_nest
from tracejit.ir.nodes import Node, Snapshot, Trace, walk
from tracejit.ir.ops import Fn, Op
from tracejit.ir.python import operations as py
from tracejit.ir.values import BOOL, INT, Access, Array, Object, Scalar, Value
from tracejit.ir.verifier import InvalidIRError, verify
from tracejit.passes import pipeline
from tracejit.runtime import kernels

pytestmark = pytest.mark.no_jit_here("the programs are built by hand")

DOUBLE = Scalar(np.dtype(float))
VECTOR, MATRIX = Array.dense(DOUBLE.dtype, [4]), Array.dense(DOUBLE.dtype, [4, 4])
ONE = np.float64(1)
#: The parameters of every program.
A, M, TEST, LIST = Value(VECTOR), Value(MATRIX), Value(BOOL), Value(Object(list))
LOCKED = Value(replace(VECTOR, access=Access.READ_ONLY))
PICKS = Value(Array.dense(INT.dtype, [4]))
STRIDED = Value(replace(VECTOR, strides=(Value(INT).operand,)))
PARAMETERS = (A, M, TEST, LIST, LOCKED, PICKS, STRIDED)
#: Nothing defines it.
UNKNOWN = Value(DOUBLE)


def node(op, *inputs, fn=None, gives=(), body=(), holds=(), **attributes):
    made = Node(op, inputs, fn, **attributes)
    made.body, made.snapshot = list(body), None if holds is None else Snapshot(list(holds), None)
    for kind in gives:
        made.define(kind)
    return made


def loop(*body, count=4, **attributes):
    return node(Op.LOOP, count, body=body, **{"index": Value(INT), "nest": True} | attributes)


def vectorised(*body):
    return loop(*body, lanes=4, lane=Value(INT))


def block(*body, passes=(), gives=()):
    made = node(Op.BLOCK, gives=gives)
    made.body = [*body, node(Op.JUMP, *passes, target=made)]
    return made


def kernel(*body, gives=()):
    return node(Op.KERNEL, A, body=body, gives=gives)


def then(first, rest):
    """A node, and the nodes that `rest` makes from its result."""
    return [first, *rest(first.result)]


def alloc():
    return node(Op.ALLOC, gives=[VECTOR])


def load(array, *indices):
    return node(Op.LOAD, array, *indices, gives=[DOUBLE])


def begin(fn=np.add):
    return node(Op.BEGIN, ONE, fn=fn, gives=[Object()])


def add(total, *operands, fn=np.add):
    return node(Op.ACCUMULATE, total, *operands, fn=fn)


def finish(total):
    return node(Op.FINISH, total, gives=[DOUBLE])


def as_trace(body):
    verify(Trace("sample", PARAMETERS, [node(Op.GUARD), *body, node(Op.RETURN, None)]))


def as_nest(body):
    verify_nest(PARAMETERS, body, [])


def jump_to_a_branch():
    branch = node(Op.IF, TEST)
    branch.body = [node(Op.JUMP, target=branch)]
    return [branch]


def jump_out_of_a_kernel():
    outer = block()
    outer.body.insert(0, kernel(node(Op.JUMP, target=outer)))
    return [outer]


def use_after_its_region():
    inner = load(A, 0)
    return [block(inner), node(Op.STORE, A, inner.result, 0)]


def free_what_a_block_passed_on():
    array = alloc()
    passing = block(passes=[array.result], gives=[VECTOR])
    return [array, passing, node(Op.FREE, array.result), load(passing.result, 0)]


def read_a_view_of(array):
    return load(node(Op.ALIAS, array, fn=Fn.RESHAPE, gives=[VECTOR]).result, 0)


BROKEN_TRACES = [
    ("not legal in a TRACE", [node(Op.FREE, A)]),
    ("not legal in a KERNEL", [kernel(node(Op.RETURN, None))]),
    ("has 0 inputs", [node(Op.CHECK)]),
    ("has 2 inputs", [node(Op.CHECK, TEST, TEST)]),
    ("not a region", [node(Op.CHECK, TEST, body=[alloc()])]),
    ("one result", [node(Op.ALLOC)]),
    ("no result", [node(Op.CHECK, TEST, gives=[BOOL])]),
    ("may not have `axes`", [node(Op.CHECK, TEST, axes=(0,))]),
    ("may not have `zeroed`", [node(Op.ALLOC, gives=[VECTOR], zeroed=True)]),
    ("cannot apply", [node(Op.MAP, ONE, fn=np.add, gives=[DOUBLE])]),
    ("cannot apply", [node(Op.MAP, ONE, fn="cast", gives=[DOUBLE])]),
    ("cannot apply", [node(Op.MAP, ONE, fn=Fn.ARGMIN, gives=[DOUBLE])]),
    ("cannot apply", [node(Op.REDUCE, A, fn=np.subtract, axes=(0,), gives=[DOUBLE])]),
    ("cannot apply", [node(Op.ALIAS, A, fn=Fn.CAST, gives=[VECTOR])]),
    ("cannot apply", [node(Op.ROUTINE, M, M, fn=np.add, gives=[MATRIX])]),
    ("code follows", [node(Op.EXIT)]),
    ("not in scope", [node(Op.STORE, A, UNKNOWN, 0)]),
    ("not in scope", [node(Op.CHECK, TEST, holds=[UNKNOWN])]),
    ("not in scope", [kernel(load(M, 0, 0))]),
    ("not in scope", use_after_its_region()),
    ("outside a guard", [node(Op.REQUIRE, TEST, fn=py.COPY)]),
    ("inside a guard", [node(Op.GUARD, body=[alloc()])]),
    ("no snapshot", [node(Op.CHECK, TEST, holds=None)]),
    ("does not enclose", [node(Op.IF, TEST, body=[node(Op.JUMP, target=block())])]),
    ("does not enclose", jump_out_of_a_kernel()),
    ("no block or loop", jump_to_a_branch()),
    ("not an int", [node(Op.LOOP, ONE)]),
    ("no index", [node(Op.LOOP, 4)]),
    ("must pass 0 values", [block(passes=[ONE])]),
    ("another type", [block(passes=[A], gives=[MATRIX])]),
    ("falls off", [node(Op.IF, TEST, body=[alloc()])]),
    ("not computed", [kernel(gives=[VECTOR])]),
    ("disagree", [node(Op.ALLOC, gives=[replace(MATRIX, order=(0, 0))])]),
    ("not an array", [load(ONE)]),
    ("index for each axis", [load(M, 0)]),
    ("index for each axis", [node(Op.GATHER, M, PICKS, gives=[VECTOR])]),
    ("not an integer", [load(A, ONE)]),
    ("index is an array", [load(A, PICKS)]),
    ("changes the dtype", [load(PICKS, 0)]),
    ("read-only", [node(Op.ASSIGN, LOCKED, ONE)]),
    ("needs a cast", [node(Op.STORE, A, np.float32(1), 0)]),
    ("not broadcast", [node(Op.MAP, A, M, fn=np.add, gives=[MATRIX])]),
    ("wrong shape", [node(Op.REDUCE, M, fn=np.add, axes=(0,), gives=[DOUBLE])]),
    ("needs a boolean", [node(Op.CHECK, ONE)]),
]

BROKEN_NESTS = [
    ("not legal in a NEST", [node(Op.ASSIGN, A, ONE)]),
    ("index for each axis", [node(Op.STORE, M, ONE, 0)]),
    ("needs a cast", [node(Op.STORE, PICKS, ONE, 0)]),
    ("not in scope", [load(alloc().result, 0)]),
    ("not in scope", [read_a_view_of(alloc().result)]),
    ("not in scope", [load(STRIDED, 0)]),
    ("not in scope", [node(Op.CHECK, TEST, exports=[UNKNOWN])]),
    ("not in scope", [loop(first=Value(INT).operand)]),
    ("computes a whole array", [node(Op.MAP, A, fn=np.negative, gives=[VECTOR])]),
    ("stores a whole array", [node(Op.STORE, A, A, 0)]),
    ("has no memory", [node(Op.ROUTINE, M, M, fn=np.matmul, gives=[MATRIX])]),
    ("does not own", [node(Op.FREE, A)]),
    ("inside a region", then(alloc(), lambda x: [loop(node(Op.FREE, x))])),
    ("has been freed", then(alloc(), lambda x: [node(Op.FREE, x), load(x, 0)])),
    ("has been freed", then(alloc(), lambda x: [node(Op.FREE, x), node(Op.FREE, x)])),
    ("has been freed", then(alloc(), lambda x: [node(Op.FREE, x), read_a_view_of(x)])),
    ("has been freed", free_what_a_block_passed_on()),
    ("out of order", [loop(node(Op.APPEND, LIST, ONE, fn=py.Basic.APPEND), threads=True)]),
    ("never finished", [begin()]),
    ("never finished", [loop(begin())]),
    ("not open", then(begin(), lambda x: [finish(x), add(x, ONE)])),
    ("another region", then(begin(), lambda x: [loop(finish(x))])),
    ("wrong results", then(begin(Fn.ARGMIN), lambda x: [finish(x)])),
    ("another function", then(begin(), lambda x: [add(x, ONE, fn=np.multiply)])),
    ("position goes with a search", then(begin(), lambda x: [add(x, ONE, 0)])),
    ("needs a cast", then(begin(), lambda x: [add(x, np.float32(1))])),
    ("needs a trip count", [loop(count=None, threads=True)]),
    ("in a vectorised loop", [vectorised(vectorised())]),
    ("has no lane", [loop(lanes=4)]),
]
BROKEN = [
    *((as_trace, *case) for case in BROKEN_TRACES),
    *((as_nest, *case) for case in BROKEN_NESTS),
    (lambda body: verify(Trace("sample", (), body)), "falls off", [node(Op.GUARD)]),
]


@pytest.mark.parametrize(("check", "complaint", "body"), BROKEN, ids=[x[1] for x in BROKEN])
def test_a_broken_program_is_rejected(check, complaint, body):
    with pytest.raises(InvalidIRError, match=complaint):
        check(body)


def test_every_rule_has_a_broken_program():
    rules = {
        (module.__file__, call.lineno)
        for module in (verifier, nest_verifier)
        for call in ast.walk(ast.parse(inspect.getsource(module)))
        if isinstance(call, ast.Call) and getattr(call.func, "id", None) == "require"
    }
    for check, _, body in BROKEN:
        with pytest.raises(InvalidIRError) as caught:
            check(body)
        rules -= {(frame.filename, frame.lineno) for frame in traceback.extract_tb(caught.tb)}
    assert not rules


def test_a_trace_begins_with_its_guard():
    with pytest.raises(InvalidIRError, match="entry guard"):
        verify(Trace("sample", (), [node(Op.RETURN, None)]))


def test_sound_programs_pass():
    as_trace([*then(load(A, 0), lambda x: [node(Op.STORE, M, x, 0, 0)]), block(), kernel()])
    as_nest(then(begin(), lambda x: [loop(vectorised(add(x, ONE))), finish(x)]))
    as_nest(then(alloc(), lambda x: [read_a_view_of(x), node(Op.FREE, x)]))


def drop_an_index(body):
    next(x for x in walk(body) if x.op is Op.STORE).inputs.pop()


def break_a_pass(monkeypatch):
    monkeypatch.setitem(pipeline.PASSES, "cse", lambda state: drop_an_index(state.trace.body))


def break_lowering(monkeypatch, lower=kernels.lower):
    def faulty(*args, **kwargs):
        lowered = lower(*args, **kwargs)
        drop_an_index(lowered.body)
        return lowered

    monkeypatch.setattr(kernels, "lower", faulty)


@pytest.mark.falls_back("the compiler is made to fail")
@pytest.mark.parametrize(("step", "damage"), [("cse", break_a_pass), ("lowering", break_lowering)])
def test_every_test_runs_the_verifiers(step, damage, monkeypatch):
    def fill(x):
        for i in range(len(x)):
            x[i] = i
        return x

    damage(monkeypatch)
    assert tracejit.jit(fill, hot=0, cache=False)(np.zeros(3)).tolist() == [0, 1, 2]
    assert verifying.found.pop().startswith(f"after {step}: <store >")
