"""The modulus of a complex scalar, which decides on which side of a circle a point lies."""

import numpy as np

import tracejit


def test_points_of_a_decimal_grid_lie_on_the_same_side_of_a_circle():
    def inside(count, steps):
        found = np.zeros((count, count), bool)
        for i in range(count):
            for j in range(count):
                found[i, j] = abs(complex(i / steps - 2, j / steps - 2)) < 2
        return found

    np.testing.assert_array_equal(tracejit.jit(inside, hot=0)(401, 100), inside(401, 100))
