"""A guard costs what the call reads, however large its arguments are."""

import numpy as np
import pytest

import tracejit
from tracejit.frontend.objects import tables
from tracejit.runtime.jitted import dispatcher_of

LONG, WEIGHTS = [float(k) for k in range(20_000)], np.ones(3)


@pytest.fixture
def converted(monkeypatch):
    """The length of each list that is made an array from now on."""
    lengths, table = [], tables.table
    monkeypatch.setattr(tables, "table", lambda items: lengths.append(len(items)) or table(items))
    return lengths


def guard_steps(jitted):
    return sum(len(entry.trace.body[0].body) for entry in dispatcher_of(jitted).traces)


def one_item(prices, day):
    return WEIGHTS * prices[day]


def one_of_nested(prices, day):
    return WEIGHTS * prices[day][day - 1]


def at_a_computed_index(prices, day):
    return WEIGHTS * prices[int(WEIGHTS.sum()) * day % 7]


def first_few(prices, day):
    total = 0.0
    for k in range(day):
        total += prices[k]
    return WEIGHTS * total


def bisection(prices, day):
    low, high = 0, len(prices)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if prices[middle] < day else (low, middle)
    return WEIGHTS * low


def first_above(prices, day):
    for price in prices:
        if price > day:
            break
    return WEIGHTS * price


@pytest.mark.parametrize(
    ("function", "prices"),
    [
        (one_item, LONG),
        (one_item, tuple(LONG)),
        (one_item, tuple(LONG[:60])),
        (one_item, [WEIGHTS] * 100),
        (one_of_nested, [LONG] * 100),
        (one_of_nested, (tuple(LONG[:30]),) * 30),
        (at_a_computed_index, LONG),
        (first_few, LONG),
        (bisection, LONG),
        (first_above, LONG),
    ],
)
def test_a_few_items_are_read_alone(function, prices, converted):
    jitted = tracejit.jit(function, hot=0)
    jitted(prices, 2), jitted(prices, 2)
    converted.clear()
    jitted.stats(reset=True)
    for day in range(1, 14):
        np.testing.assert_array_equal(jitted(prices, day), function(prices, day), strict=True)
    assert converted == []
    assert (jitted.stats().compiled_calls, jitted.stats().traces) == (13, 0)
    assert guard_steps(jitted) < 80


def test_an_item_is_read_afresh_and_checked():
    jitted, prices = tracejit.jit(one_item, hot=0), LONG[:100]
    for day, price in (3, 1.5), (-1, 2.5), (3, 7), (4, 1j), (-100, np.float32(2)):
        prices[day] = price
        np.testing.assert_array_equal(jitted(prices, day), one_item(prices, day), strict=True)
    for day in 100, -101, 2**70:
        with pytest.raises(IndexError):
            jitted(prices, day)


def test_a_trace_for_a_long_loop_does_not_serve_a_short_one(converted):
    jitted = tracejit.jit(first_few, hot=0)
    for day in len(LONG), 3, 3:
        np.testing.assert_array_equal(jitted(LONG, day), first_few(LONG, day))
    converted.clear()
    jitted(LONG, 4), jitted(LONG, len(LONG) - 1), jitted(LONG, 5)
    assert converted == [len(LONG)]


def test_the_guard_of_a_loop_over_a_dict_is_linear():
    def weighted(table):
        return WEIGHTS * sum(table.values())

    jitted, table = tracejit.jit(weighted, hot=0), {f"k{k}": float(k) for k in range(60)}
    np.testing.assert_array_equal(jitted(table), weighted(table))
    assert guard_steps(jitted) < 2 * len(table) + 25


def test_appending_to_a_new_list_leaves_an_old_one_a_table():
    def weigh(values, k):
        total = 0.0
        for value in values:
            total += value / (1 + k)
        return total

    def to_new(values, _):
        return [weigh(values, k) for k in range(len(values))]

    def to_old(values, out):
        for k in range(20):
            out.append(weigh(values, k))
        return out

    jitted = tracejit.jit(to_new, strict=True)
    assert jitted(LONG[:300], None) == to_new(LONG[:300], None)
    assert jitted.stats().kernels == jitted.stats().compiled_calls == 1
    got, want = LONG[:300], LONG[:300]
    assert tracejit.jit(to_old, hot=0)(got, got) == to_old(want, want)
