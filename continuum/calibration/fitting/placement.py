"""Where the further markers and the orientation sensor sit, from an arm fitted to its tip."""

import jax
import numpy as np
from scipy.spatial.transform import Rotation

from continuum.calibration.fitting.solver import Trial
from continuum.calibration.prediction.parameters import Geometry, model_with
from continuum.calibration.prediction.sensors import Sensors, marker_stations
from continuum.errors import warn
from continuum.models.base import Model
from continuum.models.rotations import compose, rotate

_FEWEST = 10  # sightings


@jax.jit
def _slices(geometry: Geometry, model: Model, shapes: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Positions (n, stations, 3) and rotations (n, stations, 3, 3) in the world frame."""
    fitted, stations = model_with(geometry, model), marker_stations(model.outline)[0]
    positions, rotations = jax.lax.map(lambda shape: fitted.place(shape, stations), shapes)
    frame = fitted.frame
    return rotate(frame.rotation, positions) + frame.origin, compose(frame.rotation, rotations)


def place_sensors(trial: Trial, readings: np.ndarray) -> tuple[Sensors, list[str]]:
    """The sensors that explain the trial's (n, k) `readings`, and the tracks that none does."""
    predictor, rest = trial.predictor, trial.prediction.rest
    layout, sensors = predictor.layout, jax.tree.map(np.copy, predictor.sensors)
    if len(layout.tracks) == 1:
        return sensors, []
    geometry = predictor.space.unpack(trial.values)[0]
    positions, rotations = jax.device_get(_slices(geometry, predictor.model, rest.shapes))
    length = sum(predictor.model.outline.pieces)
    allowed = 0.05 * length + 4 * np.nanmedian(np.linalg.norm(trial.errors[:, :3], axis=1))
    unexplained = []
    for index, (name, columns) in enumerate(list(layout.tracks.items())[1:]):
        seen = np.isfinite(readings[:, columns.start]) & rest.solved
        track, misfit = readings[seen, columns], np.inf
        if seen.sum() < _FEWEST:
            unexplained.append(name)
            warn(f"the logs' {name} is seldom seen, so it is left out.")
            continue
        if name == "orientation":
            x, y = track[:, :3] / layout.radius, track[:, 3:] / layout.radius
            measured = np.stack([x, y, np.cross(x, y)], axis=-1)
            mounts = Rotation.from_matrix(rotations[seen, -1].swapaxes(1, 2) @ measured)
            sensors.rotation[:] = mounts.mean().as_matrix()
            misfit = length / 3 * np.median((mounts * mounts.mean().inv()).magnitude())
        else:
            offsets = np.einsum("nsji,nsj->nsi", rotations[seen], track[:, None] - positions[seen])
            typical = np.median(offsets, axis=0)
            misfits = np.median(np.linalg.norm(offsets - typical, axis=-1), axis=0)
            # A marker is more likely to sit on a slice than to reach out from a distant one.
            best = (misfits + 0.03 * np.abs(typical[:, 2])).argmin()
            sensors.station[index], sensors.offset[index], misfit = (
                best,
                typical[best],
                misfits[best],
            )
        if misfit > allowed:
            unexplained.append(name)
            warn(
                f"the logs' {name} does not move with any part of the arm, so it is left out. "
                "Check that it is in the tip's world frame."
            )
    return sensors, unexplained
