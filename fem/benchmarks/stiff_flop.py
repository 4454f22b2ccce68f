"""FEM beside a real STIFF-FLOP segment (Sadati et al., TMTDyn), with only the modulus fitted.

The tip's turn from rest is compared, since it needs no frame and no marker offset.
"""

import os
from pathlib import Path

import numpy as np
import scipy.io
from scipy.spatial.transform import Rotation

import continuum
import fem

_TRAINING_ENDS = 37.0  # [s]


def _plateaus(file: Path) -> np.ndarray:
    """A row for each held pressure: its time [s], gauge pressure [Pa] and the tip's turn [rad]."""
    (table,) = (value for key, value in scipy.io.loadmat(file).items() if key[0] != "_")
    pressures = (table[:, 1:4] - np.median(table[:100, 1:4], axis=0)).max(1) * 1e5
    base, tip = (Rotation.from_quat(table[:, at : at + 4], scalar_first=True) for at in (7, 14))
    relative = base.inv() * tip
    turns = (relative[:100].mean().inv() * relative).magnitude()
    edges = np.flatnonzero(np.diff(pressures > 15e3))
    rows = np.column_stack([table[:, 0], pressures, turns])
    held = [np.median(rows[(a + b) // 2 : b], axis=0) for a, b in edges.reshape(-1, 2)]
    return np.array(sorted(held, key=lambda row: row[1]))


def _turns(arm: continuum.Arm, young: float, pressures: np.ndarray, mesh: str) -> np.ndarray:
    (segment,) = arm.segments
    material = segment.material.model_copy(update={"young": young})
    changed = (segment.model_copy(update={"material": material}),)
    solid = fem.model(arm.model_copy(update={"segments": changed}), mesh)
    return np.array([solid.solve([p, 0, 0]).backbone.bend_angle for p in pressures])


def compare() -> None:
    if "SOFTARM_DATA" not in os.environ:
        raise SystemExit("Set SOFTARM_DATA to the folder that holds stiff-flop/.")
    folder = Path(os.environ["SOFTARM_DATA"]) / "stiff-flop"
    arm = continuum.load_arm(folder / "arm.toml")
    times, pressures, measured = _plateaus(folder / "NoLoad.mat").T
    training, young = times < _TRAINING_ENDS, arm.segments[0].material.young
    for _ in range(2):  # the turn is nearly inverse to the modulus
        turns = _turns(arm, young, pressures[training], "coarse")
        young *= turns @ turns / (turns @ measured[training])
    turns = _turns(arm, young, pressures, "default")
    print(f"Young's modulus: {young / 1e3:.0f} kPa")
    for pressure, real, solved, fitted in zip(pressures, measured, turns, training, strict=True):
        angles = f"measured {np.degrees(real):.1f}, FEM {np.degrees(solved):.1f} deg"
        print(f"{pressure / 1e3:.0f} kPa: {angles}{' (fitted)' * bool(fitted)}")
    for name, rows in (("fitted", training), ("test", ~training)):
        print(f"{name}: {np.degrees(np.sqrt(np.mean((turns - measured)[rows] ** 2))):.1f} deg RMS")
