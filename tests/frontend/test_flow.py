import gc
import weakref

import pytest
from frontend.bytecode_corpus import CASES, Crate, compiled, library_code

from tracejit.frontend.bytecode import cfg as flow_module
from tracejit.frontend.bytecode.cfg import analyse
from tracejit.frontend.bytecode.instructions import Instruction, Opcode

pytestmark = pytest.mark.no_jit_here("unit tests of the control flow graph")


def check_structure(flow):
    """Walk as the tracer does: each block is placed once, and each jump finds its label."""
    placed = []
    work = [] if flow.blocks[0].raises else [(flow.blocks[0], frozenset(), frozenset())]
    while work:
        block, labels, loops = work.pop()
        placed.append(block)
        assert block.is_loop_header or not block.followers
        assert all(block in header.loop for header in loops)
        labels = open_labels(block.followers, labels, loops, work)
        if block.is_loop_header:
            loops |= {block}
        labels = open_labels(block.inner, labels, loops, work)
        for target in block.successors:
            if target.raises:
                assert not target.is_merge
            elif target.number <= block.number:
                assert target in loops
            elif target.is_merge:
                assert target in labels
            else:
                work.append((target, labels, loops))
    assert sorted(each.number for each in placed) == [
        each.number for each in flow.blocks if not each.raises
    ]
    for block in flow.blocks:
        assert flow.block_at[block.start] is block
        if Opcode.FOR_ITER in [each.opcode for each in flow.instructions[block.start : block.stop]]:
            assert block.is_loop_header
            assert block.stop == block.start + 1


def open_labels(merges, labels, loops, work):
    assert merges == sorted(merges, key=lambda each: each.number)
    for merge in reversed(merges):
        assert merge.is_merge
        work.append((merge, labels, loops))
        labels |= {merge}
    return labels


def index_of(flow, name):
    """Find the first load of a global, which these samples use as a marker."""
    return next(
        index
        for index, each in enumerate(flow.instructions)
        if each.opcode is Opcode.LOAD_GLOBAL and each.arg == name
    )


def block_of(flow, name):
    index = index_of(flow, name)
    return next(block for block in flow.blocks if block.start <= index < block.stop)


def flow_of(source):
    return analyse(compiled(source).__code__)


def test_every_leave_finds_its_label():
    for code in [*library_code(), *(function.__code__ for function, _ in CASES)]:
        flow = analyse(code)
        assert flow.reducible
        check_structure(flow)


def test_what_leaves_a_loop_follows_it():
    flow = flow_of("""
def f(rows):
    total = 0
    for row in rows:
        for x in row:
            if x < 0:
                return found
            if x > 9:
                raise Bad
            total += x
        del row
        between()
    return done
""")
    outer, inner = (block for block in flow.blocks if block.is_loop_header)
    assert inner.loop < outer.loop
    assert (outer.assigned, inner.assigned) == ({"row", "x", "total"}, {"x", "total"})
    assert set(outer.followers) == {block_of(flow, "found"), block_of(flow, "done")}
    assert inner.followers == [block_of(flow, "between")]
    assert [block for block in flow.blocks if block.raises] == [block_of(flow, "Bad")]


def test_a_loop_that_never_repeats_is_still_a_loop():
    flow = flow_of("def f(a):\n for x in a:\n  return first\n return empty")
    (header,) = (block for block in flow.blocks if block.is_loop_header)
    assert header.loop == {header}
    assert header.followers == [block_of(flow, "first"), block_of(flow, "empty")]


def test_a_loop_before_a_raise_is_not_given_up():
    flow = flow_of("def f(a):\n for x in a:\n  work()\n raise Bad(1 if a else 2)")
    assert not block_of(flow, "work").raises
    assert block_of(flow, "Bad").raises


def test_an_irreducible_graph():
    steps = [(Opcode.JUMP_IF_TRUE, 2), (Opcode.NOP, None), (Opcode.JUMP, 1)]
    instructions = tuple(Instruction(*step, 1, None, False, None) for step in steps)
    blocks = flow_module._order(flow_module._find_blocks(instructions)[0])
    assert not flow_module._find_loops(blocks, flow_module._predecessors(blocks), instructions)


def test_liveness():
    flow = flow_of("""
def f(dead, rebound, deleted, handled, captured, read):
    get = lambda: captured
    start()
    rebound = 1
    del deleted
    try:
        risky()
    except Exception:
        return handled
    end()
    return read, rebound
""")
    assert flow.live(index_of(flow, "start")) == {"deleted", "handled", "captured", "read"}
    assert flow.live(index_of(flow, "end")) == {"captured", "read", "rebound"}


def test_liveness_goes_round_loops():
    flow = flow_of("def f(a, b):\n while a:\n  a = b\n  b = 0\n  mark()")
    assert flow.live(index_of(flow, "mark")) == {"a", "b"}


def test_super_keeps_the_first_argument_live():
    flow = analyse(Crate.scaled.__code__)
    assert "self" in flow.live(len(flow.instructions) - 1)


@pytest.mark.parametrize(
    ("call", "inspects"), [("locals()", True), ("sys._getframe()", True), ("print()", False)]
)
def test_inspecting_the_frame_keeps_everything_live(call, inspects):
    flow = flow_of(f"def f(a):\n {call}")
    assert flow.inspects_frame == inspects
    assert ("a" in flow.live(1)) == inspects


def test_a_very_long_function():
    body = "".join(f"  if a == {i}:\n   v{i % 300} = v{(i + 1) % 300}\n" for i in range(2500))
    flow = flow_of(f"def f(items):\n for a in items:\n{body}")
    assert len(flow.blocks) > 5000
    assert len(flow.live(1)) == 301
    check_structure(flow)


def test_the_cache_keeps_no_code_alive():
    code = compiled("def f(a):\n return lambda: a").__code__
    flow = analyse(code)
    assert analyse(code) is flow
    watcher = weakref.ref(code)
    del code
    gc.collect()
    assert watcher() is None
    assert flow.live(0) == {"a"}
