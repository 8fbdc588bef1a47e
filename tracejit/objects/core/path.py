"""One path through the code that is being compiled: its checks, its effects and its references."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

from tracejit.backend.builder import Reg
from tracejit.frontend import bytecode
from tracejit.frontend.bytecode.instructions import Opcode, stack_effect
from tracejit.frontend.classes import in_class
from tracejit.objects.composites import protocols
from tracejit.objects.core import links
from tracejit.objects.core.exits import AN_EXCEPTION, Cause, Checkpoint, Moment, Stub
from tracejit.objects.core.unit import Routine, Unit, Writer
from tracejit.objects.model import kinds
from tracejit.objects.model.control import control_of
from tracejit.objects.model.kinds import Kind
from tracejit.objects.model.shapes import Shape, Site
from tracejit.objects.model.values import (
    Call,
    Const,
    Form,
    Frame,
    Outcome,
    Ref,
    State,
    Thing,
    Value,
    Virtual,
)
from tracejit.objects.native import access, layout
from tracejit.objects.native.access import Context, Memory
from tracejit.reasons import Reason

#: A call into CPython may take long, so it counts as this many iterations towards a poll.
_TICKS_PER_CALL = 64
#: What an exit takes, in nanoseconds.
EXIT_COST = 100_000


@dataclass(eq=False)
class Stretch:
    """The paths from one join to the next ones, which are written together."""

    unit: Unit
    fn: Writer
    routine: Routine
    #: The paths that have yet to be followed, each with the label of its first block.
    waiting: list[tuple[str, Path]] = field(default_factory=list)
    stubs: dict[tuple[Any, ...], Stub] = field(default_factory=dict)
    #: For each instruction: its site, its frames, and why it is not native, if it is not.
    record: list[Step] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Step:
    """What became of one instruction, for the estimate of the gain and for the user."""

    #: The user's frame that it belongs to, as its code and index.
    code: Any
    index: int
    #: How many loops are around it, in all its frames.
    depth: int
    #: What it costs beyond CPython's own work, in nanoseconds. Negative if it saves.
    cost: int
    reason: Reason | None = None
    detail: str = ""
    #: Whether it calls a function that may read the frame's variables.
    inspects_frame: bool = False


class Ended(Exception):
    """The path goes no further: it has exited, returned, reached a join, or split into others."""


class Path:
    def __init__(self, stretch: Stretch, state: State) -> None:
        self.stretch, self.unit, self.fn = stretch, stretch.unit, stretch.fn
        self.knowledge, self.state = stretch.unit.knowledge, state
        #: None from an effect until the next instruction.
        self.point: Checkpoint | None = None
        #: Whether it has to rejoin the other paths of a split, as soon as it can.
        self.is_split = False
        self.step: Step
        #: Whether it has come to its instruction by a step or a jump, and so may be at a join.
        self.has_moved = False
        #: What its instruction gives, if it has branched off in the middle of that.
        self.outcome: Outcome = None

    def branch_off(self, label: str) -> Path:
        """A copy, which is followed later, from the block `label`."""
        other = Path(self.stretch, self.state.copy())
        other.point, other.is_split, other.step = self.point, self.is_split, self.step
        self.stretch.waiting.append((label, other))
        return other

    def either(self, condition: Reg, otherwise: Outcome) -> Path:
        """Go on where the condition holds. Elsewhere the instruction gives `otherwise`."""
        self.fn.branch(condition, yes := self.fn.label(), no := self.fn.label())
        self.fn.begin(yes)
        self.is_split = True
        other = self.branch_off(no)
        other.outcome = otherwise
        return other

    # Where it is

    @property
    def frame(self) -> Frame:
        return self.state.frames[-1]

    @property
    def site(self) -> Site:
        return (*self.frame.site, id(self.frame.code), self.frame.index)

    @property
    def users_frame(self) -> Frame:
        """The innermost frame that is not a composite's."""
        frames = self.state.frames
        found = (x for x in reversed(frames) if not x.is_ours)
        return next(found, frames[0])

    @property
    def failures(self) -> int:
        """How often a check that this instruction answers for has failed, in earlier programs."""
        return self.knowledge.failures.get(self.site, 0)

    @property
    def uses_result(self) -> bool:
        frame = self.frame
        is_dropped = frame.flow.instructions[frame.index + 1].opcode is Opcode.POP
        return stack_effect(frame.instruction)[1] > 0 and not is_dropped

    def shape(self, label: Hashable = None) -> Shape:
        """A shape that belongs to this instruction."""
        return self.knowledge.shape((self.site, label))

    def word(self, value: int) -> Reg:
        return self.fn.const("i64", value)

    def constant(self, value: object) -> Reg:
        return self.unit.constant(self.fn, value)

    # Checks

    def cause(self, why: str, shape: Shape | None = None, blame: Hashable = None) -> int:
        frame = self.users_frame
        self.unit.causes.append(Cause(why, frame.code, frame.instruction.line, shape, blame))
        return len(self.unit.causes) - 1

    def _stub(self, point: Checkpoint | None, cause: int, subject: Reg | None = None) -> str:
        assert point is not None, "a check has to come before the instruction's effects"
        key, stubs = (point, *self.state.owned), self.stretch.stubs
        if key not in stubs:
            stubs[key] = Stub(point, list(self.state.owned.values()), self.fn.label())
        stubs[key].sources.append((self.fn.block, cause, subject or access.null(self.fn)))
        return stubs[key].label

    def _leave_if(self, condition: Reg, stub: str, *, holds: bool) -> None:
        onward = self.fn.label()
        yes, no = (stub, onward) if holds else (onward, stub)
        self.fn.terminate(f"br {condition}, label %{yes}, label %{no}, !prof !{20 + holds}")
        self.fn.begin(onward)

    def require(self, condition: Reg, why: str, blame: Hashable = None) -> None:
        """Exit unless the condition holds. By default, the instruction is blamed if it does not."""
        if condition.constant != 1:
            stub = self._stub(self.point, self.cause(why, None, blame or self.site))
            self._leave_if(condition, stub, holds=False)

    def expect(self, condition: Reg, why: str) -> None:
        """The same for a check that fails only where CPython raises."""
        if condition.constant != 1:
            cause = self.cause(why, None, self.lesson_of_raising())
            self._leave_if(condition, self._stub(self.point, cause), holds=False)

    def insist(self, condition: Reg, why: str) -> None:
        """The same for a check whose failure is no error, and teaches nothing."""
        self._leave_if(condition, self._stub(self.point, self.cause(why)), holds=False)

    def predict(self, condition: Reg, subject: Reg, shape: Shape) -> None:
        """The same for a test of an object's kind. Its shape learns from a failure."""
        cause = self.cause("a value has another type than before", shape)
        self._leave_if(condition, self._stub(self.point, cause, subject), holds=False)

    def exit(self, why: str, subject: Ref | None = None, blame: Hashable = None) -> Ended:
        cause = self.cause(why, subject.shape if subject else None, blame)
        self.fn.jump(self._stub(self.point, cause, subject.reg if subject else None))
        return Ended()

    def give_up(self, construct: str) -> Ended:
        """Exit at something that compiled code cannot do."""
        self.step.reason, self.step.detail, self.step.cost = Reason.CONSTRUCT, construct, EXIT_COST
        return self.exit(f"{construct} is not compiled")

    def without_operands(self) -> State:
        state = self.state.copy()
        instruction, stack = self.frame.instruction, state.frames[-1].stack
        del stack[len(stack) - stack_effect(instruction)[0] :]
        return state

    def raised_if(self, condition: Reg, why: str = AN_EXCEPTION) -> None:
        """Exit with the exception that a call into CPython has set, or else catch it."""
        fn = self.fn
        if self.is_catching:
            fn.branch(condition, raised := fn.label(), onward := fn.label())
            fn.begin(raised)
            other = self.branch_off(label := fn.label())
            other.before_other_code()
            error = other.own(Ref(fn.call("py_take_error", "ptr"), self.shape("error")))
            other.outcome = Call(Const(protocols.throw), [error])
            fn.jump(label)
            fn.begin(onward)
            return
        point = Checkpoint(self.without_operands(), Moment.RAISED)
        cause = self.cause(why, None, self.lesson_of_raising())
        self._leave_if(condition, self._stub(point, cause), holds=True)

    def has_given(self, result: Value) -> None:
        """Take a checkpoint after the instruction's effect, so that its result can be checked."""
        self.point = Checkpoint(self.without_operands(), Moment.AFTER, result)

    def take_checkpoint(self, is_at_boundary: bool) -> None:
        state = self.state.copy()
        if is_at_boundary:
            self.point = Checkpoint(state)
            return
        frame = state.frames[-1]  # It is within a group, just after the instruction with an effect.
        frame.index -= 1
        has_result = (
            stack_effect(frame.instruction)[1] and frame.instruction.opcode is not Opcode.UNPACK
        )
        self.point = Checkpoint(state, Moment.AFTER, frame.stack.pop() if has_result else None)

    # Exceptions

    def catcher(self) -> int | None:
        """The depth of the frame whose `except` would get an exception, if that can be compiled."""
        frames, routine = self.state.frames, self.stretch.routine
        for depth, frame in reversed(list(enumerate(frames))):
            at = frame.instruction
            native = bytecode.listing(frame.code).origins[frame.index][-1].handler
            if frame.is_generator or at.opcode is Opcode.FOR_ITER:
                return None
            if native is not None:
                header = routine.header if depth == 0 else None
                is_outside = header is not None and (
                    frame.flow.instructions[header].handler == at.handler
                )
                is_plain = native.target.name == "PUSH_EXC_INFO" and not native.push_lasti
                is_except = is_plain and at.handler in control_of(frame.code).excepts
                is_clear = not (frame.is_ours or is_outside or self._handled())
                return depth if is_except and is_clear else None
        return None

    @property
    def is_catching(self) -> bool:
        """Whether this instruction has raised before, and what it raises is to be caught."""
        if ("raises", site := self.site) not in self.knowledge.failures:
            return False
        is_needed = any(x[:-2] == site for x in self.unit.opaque)  # Its handler uses the exception.
        return not is_needed and self.catcher() is not None

    def lesson_of_raising(self) -> Hashable:
        """What to blame if it raises. Only a handler that is in a loop is worth a new compile."""
        frames, key = self.state.frames, ("raises", self.site)
        if key in self.knowledge.failures or (depth := self.catcher()) is None:
            return None
        loops = (control_of(x.code).depth[x.index] for x in frames[: depth + 1])
        retries = frames[depth].instruction.handler in control_of(frames[depth].code).headers
        return key if self.stretch.routine.depth or retries or any(loops) else None

    def _handled(self) -> list[Thing]:
        values = (x for frame in self.state.frames for x in frame.stack)
        return [thing for x in values if (thing := self.state.thing(x, Form.HANDLING))]

    def note_python_code(self) -> None:
        """That may ask which exception is being handled, so CPython has to run such a handler."""
        self.unit.escaped.update(thing.site for thing in self._handled())

    # Assumptions

    def assume(self, question: Callable[..., links.Answer], *args: Any, blame: Any = None) -> Any:
        self.refresh()
        return self.unit.links.ask(question, *args, blame=blame)

    def refresh(self) -> None:
        """Test the program's assumptions, if other code may have run since they last were."""
        if not self.state.is_fresh:
            fn = self.fn
            is_dirty = access.read(fn.context, Context.IS_DIRTY, "i64", Memory.CONTEXT)
            with fn.when(fn.icmp("ne", is_dirty, 0), rare=True):
                holds = fn.icmp("ne", fn.call("py_links_hold", "i32", fn.context), 0)
                self.insist(holds, "a global, a class or a function has changed")
            self.state.is_fresh = True

    def in_class(self, cls: type, name: str) -> Any:
        """What a class or one of its bases holds under `name`, or `ABSENT`."""
        if cls.__flags__ & layout.IS_IMMUTABLE:
            return in_class(cls, name)
        return self.assume_of_class(links.class_entry, cls, name, blame=(id(cls), name))

    def assume_of_class(
        self, question: Callable[..., links.Answer], cls: type, *args: Any, blame: Any = None
    ) -> Any:
        is_written = any(id(base) in self.knowledge.written_classes for base in cls.__mro__)
        return self.assume(question, cls, is_written, *args, blame=blame)

    # References

    def own(self, ref: Ref) -> Ref:
        """Take over the reference that comes with a new object."""
        self.state.owned[ref.name] = ref
        return ref

    def made(self, reg: Reg, kind: Kind, label: Hashable = None) -> Ref:
        """Own an object that this instruction has made."""
        return self.own(Ref(reg, self.shape(label).add(kind), kind))

    def secure(self, refs: Iterable[Ref]) -> None:
        """Own these objects, so that they survive whatever happens to their containers."""
        for ref in refs:
            if not ref.is_pinned and ref.name not in self.state.owned:
                access.incref(self.own(ref).reg)

    def secure_leaves(self, refs: Iterable[Ref]) -> None:
        """Own those of these that may be the number or string which is about to be freed."""
        self.secure([x for x in refs if self.is_leaf(x) or self.is_unchecked(x)])

    def is_unchecked(self, ref: Ref) -> bool:
        return type(found := self.state.latest(ref)) is Ref and found.kind is None

    def effect(self) -> None:
        """Note a change that CPython must not repeat."""
        self.point = None

    def tick(self, count: int = _TICKS_PER_CALL) -> Reg:
        context = self.fn.context
        left = access.read(context, Context.TICKS, "i64", Memory.CONTEXT) - count
        access.write(context, Context.TICKS, left, Memory.CONTEXT)
        return left

    def before_other_code(self, *more: Value, is_dirty: bool = True) -> None:
        """Prepare for a call in which anything may happen."""
        state, refs = self.state, self.state.refs(*more).values()
        self.secure(refs)
        state.forget_kinds(refs)
        state.values_of, state.is_fresh, self.point = {}, False, None
        if is_dirty:
            access.write(self.fn.context, Context.IS_DIRTY, self.word(1), Memory.CONTEXT)
            self.tick()

    def release_unused(self) -> None:
        """Give up the references that nothing in the state needs any more."""
        state = self.state
        refs = state.refs() if state.owned else {}
        unused = [ref for name, ref in state.owned.items() if name not in refs]
        if not unused:
            return
        if all(self.is_leaf(ref) for ref in unused):
            self.secure_leaves(refs.values())
        else:  # A finaliser may run.
            self.secure(refs.values())
            state.values_of, state.is_fresh = {}, False
        for ref in unused:
            access.decref(state.owned.pop(ref.name).reg, self.fn.context)
        self.effect()

    def release_in_order(self, frame: Frame) -> None:
        """Have the references of a frame that returns given up in CPython's order."""
        code, owned = frame.code, self.state.owned
        if sum(not self.is_leaf(ref) for ref in owned.values()) < 2:
            return
        names = list(dict.fromkeys(code.co_varnames + code.co_cellvars + code.co_freevars))
        for name in reversed(names) if layout.CLEARS_FRAMES_BACKWARDS else names:
            for value in self.state.reachable(filter(None, [frame.locals.get(name)])):
                if type(value) is Ref and value.name in owned:
                    owned[value.name] = owned.pop(value.name)

    def is_leaf(self, ref: Ref) -> bool:
        found = self.state.latest(ref)
        if type(found) is Ref:
            return found.kind in kinds.LEAVES
        return type(found) is not Const or found.value is None

    # Virtual objects

    def note_dropped(self, kept: Iterable[Value]) -> None:
        """A generator that is dropped inside a `try` has to be real, for CPython to close it."""
        if not self.unit.has_cleanups:
            return
        alive = set(self.state.reachable(kept))
        for value in self.state.heap:
            if value not in alive and (thing := self.state.thing(value, Form.GENERATOR)):
                code, _, index = thing.static
                if type(index) is int and bytecode.decode(code)[index].protected:
                    self.unit.escaped.add(thing.site)

    def virtual(self, form: Form, static: tuple[Any, ...], fields: dict[Any, Value]) -> Virtual:
        self.state.heap[made := Virtual()] = Thing(form, static, fields, self.site)
        return made

    def new_tuple(self, items: Iterable[Value], cls: type = tuple) -> Virtual:
        return self.virtual(Form.TUPLE, (cls,), dict(enumerate(items)))

    def set_field(self, holder: Value, key: Hashable, value: Value) -> None:
        thing = self.state.thing(holder)
        assert thing is not None and type(holder) is Virtual
        self.state.heap[holder] = thing.with_field(key, value)
