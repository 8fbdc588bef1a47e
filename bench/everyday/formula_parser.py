"""Tokenise and evaluate spreadsheet formulas by recursive descent; some divide by zero."""

import random
from enum import Enum, auto

FAMILY = "containers"


class Kind(Enum):
    NUMBER = auto()
    NAME = auto()
    SYMBOL = auto()
    END = auto()


def tokenise(text):
    tokens, i = [], 0
    while i < len(text):
        start = i
        if text[i].isspace():
            i += 1
        elif text[i].isdigit():
            while i < len(text) and text[i].isdigit():
                i += 1
            tokens.append((Kind.NUMBER, int(text[start:i])))
        elif text[i].isalpha():
            while i < len(text) and text[i].isalnum():
                i += 1
            tokens.append((Kind.NAME, text[start:i]))
        else:
            tokens.append((Kind.SYMBOL, text[i]))
            i += 1
    tokens.append((Kind.END, None))
    return tokens


class Parser:
    def __init__(self, text, cells):
        self.tokens = tokenise(text)
        self.at = 0
        self.cells = cells

    def accept(self, *symbols):
        kind, value = self.tokens[self.at]
        if kind is Kind.SYMBOL and value in symbols:
            self.at += 1
            return value
        return None

    def expression(self):
        value = self.term()
        while symbol := self.accept("+", "-"):
            value = value + self.term() if symbol == "+" else value - self.term()
        return value

    def term(self):
        value = self.factor()
        while symbol := self.accept("*", "/"):
            value = value * self.factor() if symbol == "*" else value / self.factor()
        return value

    def factor(self):
        if self.accept("("):
            value = self.expression()
            self.accept(")")
            return value
        kind, value = self.tokens[self.at]
        self.at += 1
        return self.cells[value] if kind == Kind.NAME else value


def inputs(scale=1.0, seed=0):
    rng = random.Random(seed)
    cells = {f"{column}{row}": rng.random() for column in "ABC" for row in range(1, 10)}

    def formula(depth):
        if depth == 0:
            return rng.choice([str(rng.randrange(12)), f"{rng.choice('ABCD')}{rng.randint(1, 9)}", "A1", "7"])
        return f"({formula(depth - 1)} {rng.choice('+-*/')} {formula(rng.randrange(depth))})"

    return [formula(4) for _ in range(int(2500 * scale))], cells


def run(formulas, cells):
    values = []
    for text in formulas:
        try:
            values.append(Parser(text, cells).expression())
        except ZeroDivisionError:
            values.append("#DIV/0!")
        except KeyError:
            values.append("#NAME?")
    return values
