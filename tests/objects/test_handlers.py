"""Exceptions that a loop raises and catches, and `@contextmanager`."""

import contextlib
import sys
import traceback

from objects.cases import Cases

case = Cases()


class Refused(Exception):
    pass


def _checked(x):
    if x < 0:
        raise Refused(x)
    return 12 // x


@case(lambda: ([1, -1, 2, -3], []), is_native=True, is_quick=True)
@case(lambda: ([-1, 0], []))
def raised_by_a_callee(items, log):
    for x in items:
        try:
            log.append(_checked(x))
        except (KeyError, Refused):
            log.append(-1)
    return sys.exception()


@case(lambda: ([1, 2, 1, 2], {}), is_native=True)
@case(lambda: ([1, []], {}))
def missing_keys(items, counts):
    for x in items:
        try:
            counts[x] += 1
        except KeyError:
            counts[x] = 1


@case(lambda: (["1", "x", "0", "y", "0"],), lambda: (["x", None],))
def raised_by_cpython(words):
    total = 0
    for word in words:
        try:
            total += 12 // int(word)
        except ValueError:
            continue
        except ZeroDivisionError:
            total -= 1
    return total


@case(lambda: ([-1, -2, 1], 1), lambda: ([-1, -2], 0))
def a_handler_raises(items, divisor):
    total = 0
    for x in items:
        try:
            _checked(x)
        except Refused:
            total += 1 // divisor
            if x == -2 and not total:
                raise
    return total


def _lines():
    return [x.lineno for x in traceback.extract_tb(sys.exception().__traceback__)]


@case(lambda: ([-1, 1, -2],))
def a_handler_looks_at_its_exception(items):
    found = []
    for x in items:
        try:
            _checked(x)
        except Refused as error:
            found.append(error.args)
        try:
            _checked(x)
        except Refused:
            found.append(_lines())
    return found


@case(lambda: ([3, -1, -2, -1],), is_native=True)
def only_the_handler_loops(items):
    for _ in range(1):
        while True:
            try:
                return _checked(items.pop())
            except Refused:
                pass


@contextlib.contextmanager
def _nested(log, name):
    log.append(name)
    try:
        yield len(log)
    except ZeroDivisionError:
        log.append("rolled back")
    finally:
        log.append(-name)


@case(lambda: ([1, 2], []), is_native=True)
@case(lambda: ([0, 1, -1], []))
def context_managers(items, log):
    for x in items:
        with _nested(log, 1) as depth, _nested(log, name=2):
            log.append(_checked(x) + depth)


@case(lambda: (Refused(),))
def a_kept_exception_gets_its_traceback(error):
    for _ in range(3):
        try:
            raise error
        except Refused:
            pass
    is_bare, error.__traceback__ = error.__traceback__ is None, None
    return is_bare


test_as_in_python, test_with_exits = case.tests()
