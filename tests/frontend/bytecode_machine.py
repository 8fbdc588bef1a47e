"""A concrete interpreter of our instruction set, to compare with CPython."""

import builtins
import copy
import inspect
import traceback
from types import CellType, FunctionType

from tracejit.frontend.bytecode import decode
from tracejit.frontend.bytecode.cfg import analyse
from tracejit.frontend.bytecode.instructions import Opcode, stack_effect
from tracejit.frontend.bytecode.resume import NULL, resume

#: What the machine hands to CPython without trying.
LEFT_TO_CPYTHON = (Opcode.UNSUPPORTED, Opcode.RAISE)


def outcome(function, args, run=None):
    """Describe a call: its result, or its exception and where it arose, and its arguments."""
    args = copy.deepcopy(args)
    try:
        result = run(function, args) if run else function(*args)
    except Exception as error:
        # The wording of these two is the interpreter's own, and not worth imitating.
        text = "" if isinstance(error, (UnboundLocalError, TypeError)) else str(error)
        return type(error), text, place_in(function.__code__, error), repr(args)
    return repr(result), repr(args)


def place_in(code, error):
    """Return the line and columns at which `error` left a frame that looks like `code`'s."""
    for frame in traceback.extract_tb(error.__traceback__):
        if (frame.filename, frame.name) == (code.co_filename, code.co_name):
            return frame.lineno, frame.colno, frame.end_colno
    return None


class Machine:
    def __init__(self, function, args):
        self.code, self.globals = function.__code__, function.__globals__
        self.instructions = decode(self.code)
        bound = inspect.signature(function).bind(*args)
        bound.apply_defaults()
        self.locals = dict(bound.arguments)
        self.locals.update(zip(self.code.co_freevars, function.__closure__ or (), strict=True))
        self.stack = []
        self.index = 0

    @property
    def current(self):
        return self.instructions[self.index]

    def run(self, should_stop=lambda machine: False, stop=None):
        """Interpret to the end, or until `should_stop`, and then return `stop(self)`."""
        while True:
            if should_stop(self):
                return stop(self)
            if self.current.opcode in LEFT_TO_CPYTHON or self.is_about_to_inspect():
                return self.hand_over()
            if self.current.opcode is Opcode.RETURN:
                return self.stack.pop()
            operands = self.pop_operands()
            try:
                result = self.evaluate(operands)
            except Exception as error:
                if self.current.opcode is Opcode.FOR_ITER and isinstance(error, StopIteration):
                    self.stack.pop()
                    self.index = self.current.arg
                    continue
                failure = error
                break
            self.finish(result)

        def raise_again():
            raise failure

        return self.hand_over(raise_again)

    def is_about_to_inspect(self):
        return self.current.opcode is Opcode.LOAD_GLOBAL and self.current.arg == "locals"

    def hand_over(self, pending=None):
        live = analyse(self.code).live(self.index)
        if pending and self.current.opcode is Opcode.DELETE_LOCAL:
            live -= {self.current.arg}
        values = {name: value for name, value in self.locals.items() if name in live}
        return resume(self.code, self.globals, self.index, values, self.stack[:], pending)

    def hand_over_in_progress(self):
        """Let the resumed frame call back to do the current instruction."""
        operands = self.pop_operands()
        return self.hand_over(lambda: self.evaluate(operands))

    def pop_operands(self):
        keep = len(self.stack) - stack_effect(self.current)[0]
        assert keep >= 0
        operands, self.stack[keep:] = self.stack[keep:], []
        return operands

    def finish(self, result):
        instruction = self.current
        self.index += 1
        match instruction.opcode:
            case Opcode.JUMP:
                self.index = instruction.arg
            case Opcode.JUMP_IF_TRUE | Opcode.JUMP_IF_FALSE:
                if result == (instruction.opcode is Opcode.JUMP_IF_TRUE):
                    self.index = instruction.arg
            case Opcode.UNPACK:
                before, after = instruction.arg
                if after is not None:
                    end = len(result) - after
                    result[before:end] = [result[before:end]]
                self.stack += reversed(result)
            case _:
                self.stack += [result] * stack_effect(instruction)[1]

    def evaluate(self, operands):
        handler = getattr(self, f"do_{self.current.opcode.name.lower()}")
        return handler(self.current.arg, *operands)

    def do_nop(self, arg, *operands):
        pass

    do_pop = do_jump = do_nop

    def do_const(self, value):
        return value

    def do_null(self, _):
        return NULL

    def do_copy(self, depth):
        return self.stack[-depth]

    def do_swap(self, depth):
        self.stack[-1], self.stack[-depth] = self.stack[-depth], self.stack[-1]

    def do_load_local(self, name):
        if name not in self.locals:
            raise UnboundLocalError(name)
        return self.locals[name]

    def do_save_local(self, name):
        return self.locals.pop(name, NULL)

    def do_store_local(self, name, value):
        self.locals[name] = value
        if value is NULL:
            del self.locals[name]

    def do_delete_local(self, name):
        del self.locals[name]

    def do_make_cell(self, name):
        self.locals[name] = CellType(self.locals[name]) if name in self.locals else CellType()

    def do_load_cell(self, name):
        return self.locals[name].cell_contents

    def do_store_cell(self, name, value):
        self.locals[name].cell_contents = value

    def do_delete_cell(self, name):
        del self.locals[name].cell_contents

    def do_load_global(self, name):
        return self.globals[name] if name in self.globals else getattr(builtins, name)

    def do_store_global(self, name, value):
        self.globals[name] = value

    def do_load_attr(self, name, owner):
        return getattr(owner, name)

    def do_store_attr(self, name, value, owner):
        setattr(owner, name, value)

    def do_delete_attr(self, name, owner):
        delattr(owner, name)

    def do_load_super_attr(self, name, function, kind, instance):
        return getattr(function(kind, instance), name)

    def do_load_special(self, name, owner):
        return getattr(type(owner), name).__get__(owner)

    def do_import(self, name, level, fromlist):
        return __import__(name, self.globals, None, fromlist, level)

    def do_import_from(self, name):
        return getattr(self.stack[-1], name)

    def do_apply(self, arg, *operands):
        return arg[0](*operands)

    def do_store_item(self, _, value, container, key):
        container[key] = value

    def do_delete_item(self, _, container, key):
        del container[key]

    def do_build(self, arg, *items):
        if arg[0] is dict:
            return dict(zip(items[::2], items[1::2], strict=True))
        return "".join(items) if arg[0] is str else arg[0](items)

    def do_build_keyed(self, _, *items):
        return dict(zip(items[-1], items[:-1], strict=True))

    def do_grow(self, arg, *operands):
        method, container = arg[0], self.stack[-arg[1]]
        if method == "merge":
            container.update(dict(**container, **operands[0]))
        else:
            getattr(container, method)(*operands)

    def do_unpack(self, arg, iterable):
        items = list(iterable)
        if arg[1] is not None and len(items) < sum(arg):
            counts = f"expected at least {sum(arg)}, got {len(items)}"
            raise ValueError(f"not enough values to unpack ({counts})")
        return items

    def do_call(self, arg, *operands):
        function, *values = (each for each in operands if each is not NULL)
        if function is super and not values:
            instance = self.locals[self.code.co_varnames[0]]
            instance = instance.cell_contents if isinstance(instance, CellType) else instance
            values = [self.do_load_cell("__class__"), instance]
        split = len(values) - len(arg[1])
        return function(*values[:split], **dict(zip(arg[1], values[split:], strict=True)))

    def do_call_star(self, _, first, second, args, kwargs):
        function = second if first is NULL else first
        return function(*args, **({} if kwargs is NULL else kwargs))

    def do_make_function(self, names, *operands):
        *values, code = operands
        closure = tuple(CellType() for _ in code.co_freevars)
        function = FunctionType(code, self.globals, closure=closure)
        for name, value in zip(names[::-1], values[::-1], strict=True):  # the closure first
            function = self.do_set_function_part(name, value, function)
        return function

    def do_set_function_part(self, name, value, function):
        if name == "closure":
            return FunctionType(function.__code__, self.globals, closure=value)
        if name == "annotations":
            value = dict(zip(value[::2], value[1::2], strict=True))
        setattr(function, f"__{name}__", value)
        return function

    def do_jump_if_true(self, _, condition):
        return bool(condition)

    do_jump_if_false = do_jump_if_true

    def do_for_iter(self, _):
        return next(self.stack[-1])
