"""How large a series of errors is, and how much it really says."""

import numpy as np


def rms(errors: np.ndarray) -> float:
    return float(np.sqrt(np.mean(errors**2)))


def independence(errors: np.ndarray) -> float:
    """One over the autocorrelation time of (n, k) errors. A model's error is smooth in time."""
    total = (errors**2).sum() + 1e-30
    span = 1.0
    for lag in range(1, min(len(errors) // 4, 400)):
        correlation = (errors[lag:] * errors[:-lag]).sum() / total
        if correlation < 0.05:
            break
        span += 2 * correlation
    return 1 / span
