"""Size the members of a truss bridge under a moving load, by fully stressed design."""

import math
import sys
import warnings
from dataclasses import dataclass
from enum import Enum

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import splu


class Role(Enum):
    CHORD = 1
    POST = 2
    DIAGONAL = 3


@dataclass
class Node:
    index: int
    x: float
    y: float

    @property
    def dofs(self):
        return [2 * self.index, 2 * self.index + 1]


@dataclass
class Member:
    a: Node
    b: Node
    role: Role
    area: float = 0.02
    modulus: float = 210e9
    worst: float = 0.0

    @property
    def length(self):
        return math.hypot(self.b.x - self.a.x, self.b.y - self.a.y)

    def direction(self):
        c, s = (self.b.x - self.a.x) / self.length, (self.b.y - self.a.y) / self.length
        return np.array([-c, -s, c, s])

    def stiffness(self):
        d = self.direction()
        return self.modulus * self.area / self.length * np.outer(d, d)

    def stress(self, u):
        return self.modulus / self.length * self.direction().dot(u[self.a.dofs + self.b.dofs])


def pratt(bays, width=4.0, height=9.0):
    nodes = [Node(2 * i + k, i * width, k * height) for i in range(bays + 1) for k in (0, 1)]
    members = [Member(nodes[2 * i], nodes[2 * i + 1], Role.POST) for i in range(bays + 1)]
    for i in range(bays):
        low, high, next_low, next_high = nodes[2 * i : 2 * i + 4]
        members += [Member(low, next_low, Role.CHORD), Member(high, next_high, Role.CHORD)]
        members += [Member(high, next_low, Role.DIAGONAL), Member(low, next_high, Role.DIAGONAL)]
    return nodes, members


def assemble(members, size):
    rows, cols, values = [], [], []
    for member in members:
        k = member.stiffness()
        dofs = member.a.dofs + member.b.dofs
        for i, row in enumerate(dofs):
            for j, col in enumerate(dofs):
                rows.append(row)
                cols.append(col)
                values.append(k[i, j])
    return sp.coo_matrix((values, (rows, cols)), shape=(size, size)).tocsc()


def load_cases(nodes, members, size):
    dead = np.zeros(size)
    for member in members:
        for node in (member.a, member.b):
            dead[node.dofs[1]] -= 0.5 * 7850 * 9.81 * member.area * member.length
    for node in nodes[2:-2:2]:
        load = dead.copy()
        load[node.dofs[1]] -= 600e3
        yield node.x, load


def main(scale):
    nodes, members = pratt(40)
    size = 2 * len(nodes)
    free = np.setdiff1d(np.arange(size), [0, 1, nodes[-2].dofs[1]])
    for design in range(max(2, int(60 * scale))):
        solver = splu(assemble(members, size)[free][:, free])
        sag = {}
        for member in members:
            member.worst = 0.0
        for position, load in load_cases(nodes, members, size):
            u = np.zeros(size)
            u[free] = solver.solve(load[free])
            sag[position] = u[1::2].min()
            for member in members:
                member.worst = max(member.worst, abs(member.stress(u)))
        for member in members:
            member.area = float(np.clip(member.area * (member.worst / 160e6) ** 0.5, 5e-4, 0.5))
        if design % 10 == 0:
            mass = sum(7850 * m.area * m.length for m in members)
            where = min(sag, key=sag.get)
            print(f"design {design}: {mass / 1e3:.2f} t, sag {sag[where]:.4f} m")
            if where > 150:
                warnings.warn("the worst load is near a support", stacklevel=1)
    for role in Role:
        print(role.name, "%.5f" % np.mean([m.area for m in members if m.role is role]))


if __name__ == "__main__":
    main(float(sys.argv[1]) if len(sys.argv) > 1 else 1.0)
