"""A script that is over at once. Nothing in it is worth compiling."""

import numpy as np


def fit(x, y):
    slope, intercept = np.polyfit(x, y, 1)
    return slope, intercept, np.std(y - slope * x - intercept)


x = np.linspace(0, 10, 50)
for noise in (0.1, 0.5, 1.0):
    y = 2 * x + 1 + noise * np.sin(37 * x)
    print("slope {:.3f}, intercept {:.3f}, scatter {:.3f}".format(*fit(x, y)))
