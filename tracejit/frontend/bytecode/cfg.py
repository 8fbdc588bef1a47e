"""The control flow of a function: its blocks, how they nest, and which locals are live.

The nesting follows Ramsey's *Beyond Relooper*, except that whatever comes after a loop is
hoisted out of it. A walk goes like this:

    visit(block):
        if block.is_loop_header: open a loop
        run its instructions; to go to a successor,
            exit, if the successor raises
            go again, if it heads an open loop
            leave to its label, if it is a merge
            otherwise visit it here
        for each in block.inner: close its label, and visit it
        if block.is_loop_header: close the loop
        for each in block.followers: close its label, and visit it
"""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from types import CodeType

from tracejit.frontend.bytecode.cache import per_code
from tracejit.frontend.bytecode.instructions import JUMPS, Instruction, Opcode, next_indices
from tracejit.frontend.bytecode.translate import listing

INSPECTING = frozenset({"locals", "vars", "dir", "eval", "exec", "breakpoint"})
_INSPECTING_NAMES = frozenset({"set_trace", "_getframe", "currentframe"})
_READS = frozenset({Opcode.LOAD_LOCAL, Opcode.SAVE_LOCAL, Opcode.DELETE_LOCAL, Opcode.MAKE_CELL})
_WRITES = frozenset({Opcode.STORE_LOCAL, Opcode.SAVE_LOCAL, Opcode.DELETE_LOCAL, Opcode.MAKE_CELL})


@dataclass(eq=False, slots=True)
class Block:
    """The instructions from `start` up to `stop`, which are entered only at the top."""

    start: int
    stop: int
    #: The block's place in reverse postorder.
    number: int = 0
    #: The block that it falls into, if any, and then the one that it jumps to.
    successors: list[Block] = field(default_factory=list, repr=False)
    is_loop_header: bool = False
    #: For a header, the blocks of its natural loop, itself included.
    loop: frozenset[Block] = field(default=frozenset(), repr=False)
    #: For a header, the locals that its loop rebinds. Storing into a cell rebinds nothing.
    assigned: frozenset[str] = frozenset()
    #: Whether every path from here ends in RAISE, without going round a loop.
    raises: bool = False
    #: A merge is reached by jumps to a label. Any other block is placed where the jump is.
    is_merge: bool = False
    #: The merges that it immediately dominates and that are inside all its loops.
    inner: list[Block] = field(default_factory=list, repr=False)
    #: For a header, the blocks that come after its loop.
    followers: list[Block] = field(default_factory=list, repr=False)


class Flow:
    """The control-flow graph and liveness of a code object, which it does not keep alive."""

    def __init__(self, code: CodeType) -> None:
        self._listing = decoded = listing(code)
        self.instructions = decoded.instructions
        #: The blocks reachable without an exception, by the index of their first instruction.
        self.block_at = _find_blocks(self.instructions)
        #: The same blocks, in reverse postorder.
        self.blocks = _order(self.block_at[0])
        _mark_raising(self.blocks, self.instructions)
        predecessors = _predecessors(self.blocks)
        #: If false, some loop has two entrances, and the blocks' nesting is not filled in.
        self.reducible = _find_loops(self.blocks, predecessors, self.instructions)
        if self.reducible:
            _nest(self.blocks, predecessors)
        self.inspects_frame = not _INSPECTING_NAMES.isdisjoint(code.co_names) or any(
            each.opcode is Opcode.LOAD_GLOBAL and each.arg in INSPECTING
            for each in self.instructions
        )

        self._always_live = frozenset(decoded.slots) if self.inspects_frame else decoded.cells
        if code.co_argcount and ("super" in code.co_names or "__class__" in code.co_freevars):
            self._always_live |= {decoded.slots[0]}
        self._live_sets: dict[int, frozenset[str]] = {}

    def live(self, index: int) -> frozenset[str]:
        """Return the locals that may be read from instruction `index` on, handlers included."""
        mask = self._live_masks[index]
        if mask not in self._live_sets:
            read = (name for bit, name in enumerate(self._listing.slots) if mask >> bit & 1)
            self._live_sets[mask] = self._always_live.union(read)
        return self._live_sets[mask]

    @functools.cached_property
    def _live_masks(self) -> list[int]:
        instructions, hidden_edges = self.instructions, self._listing.hidden_edges
        bits = {name: 1 << slot for slot, name in enumerate(self._listing.slots)}
        edges = [next_indices(each, index) for index, each in enumerate(instructions)]
        sources: list[list[int]] = [[] for _ in instructions]
        for index, targets in enumerate(edges):
            for target in targets + hidden_edges[index]:
                sources[target].append(index)

        # Each round updates all locals at once, as the bits of a mask.
        masks = [0] * len(instructions)
        stale = set(range(len(instructions)))
        while stale:
            work = sorted(stale)
            while work:
                index = work.pop()
                stale.remove(index)
                instruction, mask = instructions[index], 0
                for target in edges[index]:
                    mask |= masks[target]
                if instruction.opcode in _READS:
                    mask |= bits[instruction.arg]
                elif instruction.opcode in _WRITES:
                    mask &= ~bits[instruction.arg]
                for target in hidden_edges[index]:
                    mask |= masks[target]
                if mask != masks[index]:
                    masks[index] = mask
                    if index - 1 not in stale and index - 1 in sources[index]:
                        work.append(index - 1)
                    stale.update(sources[index])
        return masks


@per_code
def analyse(code: CodeType) -> Flow:
    """Return the control flow of `code`."""
    return Flow(code)


def _find_blocks(instructions: tuple[Instruction, ...]) -> dict[int, Block]:
    starts, seen, work = {0}, {0}, [0]
    while work:
        index = work.pop()
        instruction = instructions[index]
        targets = next_indices(instruction, index)
        if instruction.opcode in JUMPS:
            starts.update(targets)
        if instruction.opcode is Opcode.FOR_ITER:
            starts.add(index)
        work.extend(set(targets) - seen)
        seen.update(targets)

    block_at = {start: Block(start, start + 1) for start in sorted(starts)}
    for block in block_at.values():
        while True:
            targets = next_indices(instructions[block.stop - 1], block.stop - 1)
            if not targets or targets[0] in starts:
                break
            block.stop += 1
        block.successors = [block_at[target] for target in targets]
    return block_at


def _order(entry: Block) -> list[Block]:
    """Number the blocks in reverse postorder, staying close to the order of the source."""
    finished: list[Block] = []
    seen = {entry}
    path = [(entry, reversed(entry.successors))]
    while path:
        block, remaining = path[-1]
        successor = next((each for each in remaining if each not in seen), None)
        if successor is None:
            finished.append(block)
            path.pop()
        else:
            seen.add(successor)
            path.append((successor, reversed(successor.successors)))
    finished.reverse()
    for number, block in enumerate(finished):
        block.number = number
    return finished


def _predecessors(blocks: list[Block]) -> dict[Block, list[Block]]:
    """List the source of each edge into each block, in reverse postorder."""
    predecessors: dict[Block, list[Block]] = {block: [] for block in blocks}
    for block in blocks:
        for successor in block.successors:
            predecessors[successor].append(block)
    return predecessors


def _mark_raising(blocks: list[Block], instructions: tuple[Instruction, ...]) -> None:
    for block in reversed(blocks):
        if block.successors:
            block.raises = all(successor.raises for successor in block.successors)
        else:
            block.raises = instructions[block.stop - 1].opcode is Opcode.RAISE


def _find_loops(
    blocks: list[Block],
    predecessors: dict[Block, list[Block]],
    instructions: tuple[Instruction, ...],
) -> bool:
    """Fill in the headers, and return whether every loop has only one entrance."""
    for header in blocks:
        work = [each for each in predecessors[header] if each.number >= header.number]
        if not work and instructions[header.start].opcode is not Opcode.FOR_ITER:
            continue
        members = {header}
        while work:
            block = work.pop()
            if block.number < header.number:
                return False
            if block not in members:
                members.add(block)
                work.extend(predecessors[block])
        header.is_loop_header = True
        header.loop = frozenset(members)
        header.assigned = frozenset(
            instruction.arg
            for block in members
            for instruction in instructions[block.start : block.stop]
            if instruction.opcode in _WRITES
        )
    return True


def _nest(blocks: list[Block], predecessors: dict[Block, list[Block]]) -> None:
    """Decide where each block is placed.

    Back edges do not affect dominance in a reducible graph, so one pass finds it.
    """
    headers_around: dict[Block, list[Block]] = {block: [] for block in blocks}  # outermost first
    for header in blocks:
        for block in header.loop:
            headers_around[block].append(header)

    dominators: dict[Block, Block] = {}
    for block in blocks[1:]:
        if block.raises:
            continue
        sources = [each for each in predecessors[block] if each.number < block.number]
        # Latest first, so that a long chain of `elif` is climbed only once.
        dominator = sources[-1]
        for other in reversed(sources):
            while other is not dominator:
                if other.number > dominator.number:
                    other = dominators[other]
                else:
                    dominator = dominators[dominator]
        dominators[block] = dominator

        left = next((each for each in headers_around[dominator] if block not in each.loop), None)
        block.is_merge = left is not None or len(sources) > 1
        if block.is_merge:
            (left.followers if left else dominator.inner).append(block)
