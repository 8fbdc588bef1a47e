"""Nodes find their operands and attributes through the op table."""

import copy
import pickle

import numpy as np
import pytest

from tracejit.backend.emit.entry import _KernelFunction
from tracejit.ir import attributes, nest_attributes
from tracejit.ir.nodes import Node
from tracejit.ir.ops import Op, Stage
from tracejit.ir.python import attributes as python_attributes
from tracejit.ir.values import FLOAT, Value

pytestmark = pytest.mark.no_jit_here("the nodes are built by hand")


def test_one_name_finds_an_operand_wherever_its_op_keeps_it():
    load, store = Node(Op.LOAD, ["a", 1, 2]), Node(Op.STORE, ["a", 0.5, 1, 2])
    assert (load.array, load.indices) == (store.array, store.indices) == ("a", [1, 2])
    assert Node(Op.ASSIGN, ["a", 0.5]).mask is None
    assert Node(Op.ASSIGN, ["a", 0.5, "m"]).mask == "m"
    with pytest.raises(KeyError):
        _ = load.value


def test_changing_a_copy_leaves_the_original():
    store = Node(Op.STORE, ["a", 0.5, 1, 2])
    other = copy.copy(store)
    other.indices, other.visible = [3], True
    assert (other.inputs, other.visible) == (["a", 0.5, 3], True)
    assert (store.inputs, store.visible) == (["a", 0.5, 1, 2], False)


def test_attributes_survive_pickling():
    check = pickle.loads(pickle.dumps(Node(Op.CHECK, [True], why="a reason")))
    assert (check.op, check.why, check.deferred) == (Op.CHECK, "a reason", False)


def test_every_operand_and_attribute_belongs_to_a_row_and_to_the_node():
    declared = {
        each
        for module in (attributes, nest_attributes, python_attributes)
        for each in vars(module).values()
        if isinstance(each, type) and each.__module__ == module.__name__
    }
    in_rows = {each for op in Op for each in op.attributes}
    assert (
        declared
        == in_rows | {attributes.CommonAttrs, nest_attributes.CopiedAttrs}
        == set(Node.__bases__)
    )
    assert {name for op in Op for name in op.operands} <= vars(Node).keys()
    names = {name for each in declared for name in vars(each) if not name.startswith("_")}
    assert names.isdisjoint(vars(Node))


def test_the_backend_emits_every_op_of_a_nest():
    assert all(
        hasattr(_KernelFunction, f"emit_{op.value}") == (Stage.NEST in op.stages) for op in Op
    )


def test_the_key_holds_what_decides_the_result():
    x = Value(FLOAT)

    def key(constant, fn=np.add, **given):
        node = Node(Op.MAP, [x, constant], fn, **given)
        node.define(FLOAT)
        return node.key()

    assert key(1.0, scalar=True, data=True) == key(1.0, data=True, scalar=True)
    assert key(1.0) == key(1.0, scalar=False) == key(1.0, quiet=True, annotation=[])
    distinct = [key(0.0), key(-0.0), key(0), key(0.0, np.multiply), key(0.0, scalar=True)]
    assert len(set(distinct)) == len(distinct)
