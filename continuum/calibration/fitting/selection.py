"""How much freedom the logs can support, by cross-validation of the linearised fit."""

from collections.abc import Mapping, Sequence

import numpy as np

from continuum.calibration.fitting.solver import Trial


def choose_scales(
    trial: Trial,
    folds: np.ndarray,
    fixed: dict[str, float],
    groups: Mapping[str, Sequence[float]],
    margin: float,
) -> dict[str, float]:
    """`fixed`, and for each of the `groups` that is worth keeping, the best of its prior's scales.

    A group must lower the mean square error on held-out folds by the share `margin`. `folds` (n,)
    is negative for the rows that are not to be used.
    """
    rows, scales = folds >= 0, fixed | dict.fromkeys(groups, 1.0)
    free = (trial.prior.widths(scales) > 0) | (trial.unknowns != 0)
    trial = trial.moved(free)
    roots = trial.weights(rows).roots
    errors, slopes = trial.linear(roots, free)
    targets = slopes @ trial.unknowns[free] - errors
    first = trial.predictor.layout.first
    # Gains count for little where the error is already under what the model is trusted to.
    parts, floor = [], ((trial.predictor.slack * roots[:, first]) ** 2).sum() + 1e-30
    for fold in np.unique(folds[rows]):
        inside = rows & (folds == fold)
        others = slopes[rows & ~inside].reshape(-1, free.sum())
        right = others.T @ targets[rows & ~inside].ravel()
        parts.append((others.T @ others, right, slopes[inside, first], targets[inside, first]))

    def loss(scales: dict[str, float]) -> float:
        widths = trial.prior.widths(scales)[free]
        used, total = widths > 0, 0.0
        for normal, right, held, wanted in parts:
            system = normal[np.ix_(used, used)] + np.diag(widths[used] ** -2)
            total += ((held[..., used] @ np.linalg.solve(system, right[used]) - wanted) ** 2).sum()
        # Leaving a group out is favoured, and widening its prior takes more evidence still.
        price = sum({0.0: 0, 0.3: 1, 1.0: 1}.get(scales[group], 4) for group in groups)
        return np.log(total + floor) + margin * price

    for group in [*reversed(list(groups)), *groups]:
        scales = min((scales | {group: scale} for scale in (0.0, *groups[group])), key=loss)
    return {group: scale for group, scale in scales.items() if scale}
