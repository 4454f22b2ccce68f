"""Integrals along a piece of unit length."""

import numpy as np
from numpy.polynomial import legendre


def gauss(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Points and weights on [0, 1]."""
    points, weights = legendre.leggauss(count) if count else (np.zeros(0), np.zeros(0))
    return (points + 1) / 2, weights / 2


def partial_weights(points: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """(ends, points): integrates the polynomial through values at `points`, from 0 to each end."""
    interpolants = np.linalg.inv(legendre.legvander(2 * points - 1, len(points) - 1))
    return legendre.legval(2 * ends - 1, legendre.legint(interpolants, lbnd=-1)).T / 2
