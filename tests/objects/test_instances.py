"""Attributes, classes, globals and cells, and the moments at which objects are finalised."""

import collections
import dataclasses
import gc
import operator
import weakref

from objects import harness
from objects.cases import NO_JIT, Cases

case = Cases()
Pair = collections.namedtuple("Pair", "left right")


class Vector:
    def __init__(self, x, y):
        self.x, self.y = x, y

    def __add__(self, other):
        if not isinstance(other, Vector):
            return NotImplemented
        return Vector(self.x + other.x, self.y + other.y)

    def __rmul__(self, factor):
        return Vector(factor * self.x, factor * self.y)

    @property
    def size(self):
        return abs(self.x) + abs(self.y)

    @size.setter
    def size(self, value):
        self.x = value / self.y


class Ticket:
    issued, weight = 0, 0.5

    def __init__(self):
        Ticket.issued += 1
        type(self).weight *= 1.01
        self.number = self.issued


class Refund(Ticket):
    def ahead(self):
        return super().issued + Refund.issued


@case(lambda: (300,), is_quick=True)
def counts_in_a_class(count):
    Ticket.issued, Ticket.weight, Refund.weight = 0, 0.5, 2.0
    made = [Refund() if k % 3 else Ticket() for k in range(count)]
    return [x.number for x in made], made[-1].ahead(), Ticket.weight, made[-1].weight


@NO_JIT
def test_a_count_in_a_class_is_native():
    class Counted:
        made = 0

        def __init__(self, size):
            Counted.made += 1
            self.size = size

    def make(count):
        Counted.made, total = 0, 0
        for k in range(count):
            total += Counted(k).size + Counted.made
        return total, Counted.made

    harness.check(make, lambda: (2000,), is_native=True)


class Stubborn:
    def __iadd__(self, other):
        return NotImplemented


@case(lambda: (Stubborn(), 1), lambda: (Stubborn(), Vector(1, 2)))
def declines_in_place(total, item):
    for _ in range(3):
        total += item
    return total


class Tilted(Vector):
    def __init__(self, x, y):
        super().__init__(y, x)
        self.tilt = 2

    @property
    def size(self):
        return super().size * self.tilt


class Link:
    __slots__ = ("next", "value")

    def __init__(self, value, next):
        self.value, self.next = value, next


@dataclasses.dataclass
class Body:
    place: Vector
    mass: float = 1.5


class Logged:
    def __init__(self, log, name):
        self.log, self.name = log, name

    def __del__(self):
        self.log.append(self.name)


def with_dict(instance):
    vars(instance)
    return instance


def reordered(instance):
    del instance.x
    instance.x = 7.5
    return instance


@case(
    lambda: (Vector(0.5, 1.5), 4),
    lambda: (Vector(0, 1), 4),
    lambda: (with_dict(Vector(0.5, 1.5)), 3),
    lambda: (reordered(Vector(0.5, 1.5)), 3),
    lambda: (Vector(0.5, None), 3),
    is_quick=True,
)
def attributes(self, n):
    for _ in range(n):
        self.x += 0.25
        self.y = self.y * self.x
    self.z = n


@case(
    lambda: ([Body(Vector(k + 0.5, 1.0)) for k in range(3)],),
    lambda: ([Body(Tilted(1.0, 2.0), 2)] * 2,),
    lambda: ([Body(Vector(1.0, 2.0)), Body(3)],),
    is_quick=True,
)
def operators(bodies):
    total = Vector(0.0, 0.0)
    for body in bodies:
        total = total + body.mass * body.place
        body.place = total + body.place
    return total


@case(lambda: ([Vector(1.0, 2.0), Tilted(3, 4)],), lambda: ([Vector(1.0, 0.0)],))
def properties(items):
    total = 0
    for item in items:
        total += item.size
        item.size = total


@case(lambda: (5,), lambda: (0,))
def linked_list(n):
    head = None
    for k in range(n):
        head = Link(Pair(k, k * 0.5), head)
    last = None
    while head is not None:
        head.next, last, head = last, head, head.next
    return last, last.value.right


@case(lambda: ([], 3))
def virtual_objects_keep_their_identity(out, n):
    for k in range(n):
        one = Vector(k, None)
        one.y = pair = (one, [one])
        other = one if k % 2 else Vector(k, pair)
        other.x += 1000
        out.append((one.x, other is one))
        if k:
            out.append(pair)


def logged_items(n=3):
    log = []
    return log, [Logged(log, k) for k in range(n)]


@case(logged_items, is_quick=True)
def finalisers_run_on_time(log, items):
    for k in range(len(items)):
        held = items[k]
        items[k] = None
        log.append("stored")
        if k == 1:
            held = None
        log.append("next")
        Logged(log, "temporary")
    log.append(held is None)


def _drop(log, items):
    first, second = items.pop(), items.pop()  # noqa: F841
    log.append("returning")


@case(lambda: logged_items(4))
def finalisers_run_at_return(log, items):
    while items:
        _drop(log, items)
        log.append("returned")


count, scale = 0, 2


def reset():
    global count, scale
    count, scale = 0, 2
    return (4,)


def _rescale():
    globals()["scale"] += 0.5


@case(reset)
def changing_globals(n):
    global count
    for k in range(n):
        count += scale
        if k == 1:
            _rescale()
    return count, scale


@case(lambda: (3,))
def cells(n):
    total, adders = 0, []

    def add(x, times=2):
        nonlocal total
        total += x * times

    for k in range(n):
        add(k)
        add(0.5, times=k)
        adders.append(lambda: total + k)  # noqa: B023
    return [f() for f in adders]


class Patched:
    rate = 1

    def get(self):
        return self.rate


def unpatched(get=Patched.get):
    Patched.rate, Patched.get = 1, get
    return Patched(), Patched(), 6


@case(unpatched)
def changing_classes(one, other, n):
    found = []
    for k in range(n):
        found.append((one.get(), other.get()))
        if k == 0:
            Patched.rate = 2.5
        elif k == 1:
            one.rate = 7
        elif k == 2:
            other.get = lambda: "own"
        elif k == 3:
            Patched.get = lambda self: -self.rate
    return found


class Lazy:
    def __getattr__(self, name):
        return name

    @property
    def value(self):
        raise AttributeError


@case(lambda: ([Lazy()],))
def failing_property_falls_back(items):
    return [item.value for item in items]


def emptied(instance):
    del instance.__dict__
    return instance


@case(lambda: ([Vector(1.5, 2.5)],), lambda: ([emptied(Vector(1.5, 2.5))],))
def deleted_dict(items):
    return [item.x for item in items]


class Odd(int):
    """Its methods give what CPython never passes on."""

    def __radd__(self, other):
        return "reflected"

    def __setitem__(self, key, value):
        return "item"

    def __setattr__(self, name, value):
        return "attribute"


@case(lambda: (1.5, Odd(3)))
def results_that_cpython_ignores(number, odd):
    return number + odd, True + odd, operator.setitem(odd, 0, 1), setattr(odd, "x", 1)


@case(lambda: ([3, 1, 2],), lambda: ([1, 3],))
def tuples_keep_their_identity(items):
    first = best = Pair(items[0], 0)
    for k, item in enumerate(items):
        if item > best.left:
            best = Pair(item, k)
    return best is first


@case(lambda: (3,))
def ranges_keep_their_identity(n):
    whole = part = range(n)
    for k in whole:
        if k > n:
            part = range(k)
    return part is whole


def _close_ring(nodes):
    for k in range(len(nodes)):
        nodes[k].x = nodes[k - 1]


@NO_JIT
def test_a_cycle_through_a_dict_of_plain_values_is_collected():
    nodes = [Vector(None, None) for _ in range(3)]
    for node in nodes:
        vars(node)
    with harness.unlimited():
        harness.Compiled(_close_ring)(nodes)
    last = weakref.ref(node)
    del nodes, node
    gc.collect()
    assert last() is None


@case(lambda: (Vector(1, 2), collections.OrderedDict()))
def errors_name_classes_as_cpython_does(left, right):
    return left + right


test_as_in_python, test_with_exits = case.tests()
