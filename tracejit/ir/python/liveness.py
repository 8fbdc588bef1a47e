"""When a driver lets go of each array and object: as soon as no path can use it again.

Holding on for longer would waste memory, and could be seen: by a finaliser that runs late, or by
`ndarray.resize`, which counts references.
"""

from __future__ import annotations

from collections.abc import Sequence

from tracejit.ir.kernels import driver_nodes
from tracejit.ir.nodes import Node, walk
from tracejit.ir.ops import Op
from tracejit.ir.values import Scalar, Value


def _may_die(value: Value) -> bool:
    return not isinstance(value.type, Scalar) and not value.node.holders


def _made_by(node: Node) -> set[Value]:
    makers = node.body if node.op is Op.GUARD else (node,)
    return {value for maker in makers for value in maker.results if _may_die(value)}


def _used_by(node: Node) -> set[Value]:
    """What a node needs in order to run or to exit. For a region, not what is inside it."""
    steps = [node, *node.body] if node.op is Op.GUARD else [node]
    used = [value for step in steps for value in (*step.reads(), *step.recalls())]
    # A kernel that meets a floating-point error may be redone from its own snapshot.
    used += node.snapshot.values() if node.op is Op.KERNEL and node.snapshot else ()
    return {value for value in used if not isinstance(value.type, Scalar)}


class Deletions:
    """The variables that the driver of a trace deletes, and where."""

    def __init__(self, body: Sequence[Node]) -> None:
        #: The variables that are deleted just before each node.
        self.before: dict[Node, list[Value]] = {}
        #: The ones deleted once a jump, or the start of a loop, has passed its values on.
        self.passed: dict[Node, list[Value]] = {}
        self._uses = {node: _used_by(node) for node in driver_nodes(body)}
        #: For each region, what is live where a jump to it lands, its own results aside.
        self._landing: dict[Node, set[Value]] = {}
        #: What is live at each node that starts a body or follows a region.
        self._live: dict[Node, set[Value]] = {}
        #: For each node that is not control flow, the values whose last use it is.
        self._last_uses: dict[Node, set[Value]] = {}
        entry, *rest = body
        self._find_live(rest)
        # Without an effect, nothing that the entry guard has read can be freed.
        has_effects = any(node.effect for node in walk(rest))
        self._delete(rest, _made_by(entry) if has_effects else set())

    def _find_live(self, body: Sequence[Node]) -> set[Value]:
        """Go through a body backwards, and return what is live at its start."""
        live: set[Value] = set()
        for position in reversed(range(len(body))):
            node = body[position]
            if node.op is Op.JUMP:
                live = set(self._landing[node.target])
            elif node.op.is_control_flow:
                if position + 1 < len(body):
                    self._live[body[position + 1]] = live
                live = self._find_live_in_region(node, live)
            else:
                made = _made_by(node)
                self._last_uses[node] = (self._uses[node] | made) - live
                live |= self._uses[node]
                live -= made
                continue
            live |= self._uses[node]
        if body:
            self._live[body[0]] = set(live)
        return live

    def _find_live_in_region(self, region: Node, after: set[Value]) -> set[Value]:
        if region.op is Op.IF:
            return after | self._find_live(region.body)
        landing = after.difference(region.results)
        if region.op is Op.LOOP:  # The next iteration needs all that any part of the body does.
            nodes = driver_nodes(region.body)
            for node in nodes:
                landing.update(self._uses[node], self._landing.get(node.target or node, ()))
            landing -= {value for node in (region, *nodes) for value in _made_by(node)}
        self._landing[region] = landing
        inside = self._find_live(region.body)
        return set(landing) if region.op is Op.LOOP else inside

    def _delete(self, body: Sequence[Node], bound: set[Value]) -> None:
        """Go through a body forwards, with the variables that are sure to be bound."""
        dead: set[Value] = set()
        for node in body:
            dead = bound - self._live[node] if node in self._live else bound & dead
            if not node.op.ends_region:
                bound -= dead
                self.before[node] = _in_order(dead)
            if node.op is Op.JUMP:
                target = node.target
                self.passed[node] = _in_order(
                    bound.difference(self._landing[target], target.results)
                )
            elif node.op is Op.LOOP:
                self.passed[node] = _in_order(bound - self._landing[node])
                bound = bound & self._landing[node] | _made_by(node)
                self._delete(node.body, set(bound))
            elif node.op in (Op.IF, Op.BLOCK):
                self._delete(node.body, set(bound))
                if node.op is Op.BLOCK:
                    bound = bound & self._landing[node] | _made_by(node)
            else:
                bound |= _made_by(node)
                dead = self._last_uses[node]


def _in_order(values: set[Value]) -> list[Value]:
    return sorted(values, key=lambda value: value.serial)
