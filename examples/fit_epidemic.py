"""Fit the rates of a simulated epidemic to daily case counts, with SciPy and exact derivatives."""

from typing import Any

import numpy as np
import scipy.optimize

import tracejit

DAYS, STEPS_PER_DAY, PEOPLE = 120, 20, 1e5
NAMES = "contact", "onset", "recovery"


@tracejit.jit
def daily_cases(rates: np.ndarray, lockdown: float) -> np.ndarray:
    """New cases on each day. Contacts fall, to half when `lockdown` people are ill."""
    contact, onset, recovery = rates
    healthy, exposed, ill = PEOPLE - 20, 0.0, 20.0
    cases, dt = np.zeros(DAYS), 1 / STEPS_PER_DAY
    for day in range(DAYS):
        for _ in range(STEPS_PER_DAY):
            caution = 1 - 0.5 * min(ill / lockdown, 1.0)
            caught = dt * caution * contact * healthy * ill / PEOPLE
            fell_ill = dt * onset * exposed
            healthy, exposed = healthy - caught, exposed + caught - fell_ill
            ill += fell_ill - dt * recovery * ill
            cases[day] += fell_ill
    return cases


def residuals(rates: np.ndarray, counts: np.ndarray) -> Any:
    """Square roots give Poisson counts an equal variance, here of one."""
    return 2 * (np.sqrt(daily_cases(rates, 3000.0) + 0.375) - np.sqrt(counts + 0.375))


def misfit(rates: np.ndarray, counts: np.ndarray) -> Any:
    return 0.5 * np.sum(residuals(rates, counts) ** 2)


jacobian = tracejit.jit(tracejit.jacobian(residuals))


def main() -> np.ndarray:
    """Returns how many standard errors each fitted rate is from the truth."""
    truth = np.array([0.6, 0.25, 0.15])
    counts = np.random.default_rng(0).poisson(daily_cases(truth, 3000.0))

    start = [0.5, 0.4, 0.1]
    fit = scipy.optimize.least_squares(residuals, start, jacobian, (0.01, 2), args=(counts,))
    errors = np.sqrt(np.diag(np.linalg.inv(tracejit.hessian(misfit)(fit.x, counts))))
    for name, rate, error, true in zip(NAMES, fit.x, errors, truth, strict=True):
        print(f"{name}: {rate:.3f} +- {error:.3f} per day (truly {true})")
    return np.asarray((fit.x - truth) / errors)


if __name__ == "__main__":
    main()
