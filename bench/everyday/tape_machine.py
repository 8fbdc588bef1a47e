"""A small stack machine that sieves primes in an `array.array`."""

from array import array

FAMILY = "containers"

SIEVE = [
    ("load", "i"), ("load", "n"), ("less",), ("unless", 28),
    ("load", "i"), ("peek",), ("unless", 8), ("jump", 23),
    ("load", "i"), ("load", "i"), ("times",), ("store", "j"),
    ("load", "j"), ("load", "n"), ("less",), ("unless", 23),
    ("load", "j"), ("mark",), ("load", "j"), ("load", "i"), ("plus",), ("store", "j"), ("jump", 12),
    ("load", "i"), ("push", 1), ("plus",), ("store", "i"), ("jump", 0),
]  # fmt: skip


def inputs(scale=1.0, seed=0):
    return SIEVE, int(10_000 * scale) + seed


def run(program, n):
    memory = array("i", [0]) * n
    names = {"i": 2, "n": n}
    stack = []
    counter = 0
    while counter < len(program):
        instruction = program[counter]
        counter += 1
        match instruction:
            case ("load", name):
                stack.append(names[name])
            case ("store", name):
                names[name] = stack.pop()
            case ("push", value):
                stack.append(value)
            case ("less",):
                stack.append(stack.pop() > stack.pop())
            case ("plus",):
                stack.append(stack.pop() + stack.pop())
            case ("times",):
                stack.append(stack.pop() * stack.pop())
            case ("peek",):
                stack.append(memory[stack.pop()])
            case ("mark",):
                memory[stack.pop()] += 1
            case ("unless", target):
                if not stack.pop():
                    counter = target
            case ("jump", target):
                counter = target
    return [i for i in range(2, n) if not memory[i]]
