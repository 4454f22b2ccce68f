"""The cameras and bend sensors of the simulated rigs."""

import collections
import dataclasses
from typing import Any

import numpy as np

import continuum
from controllers.rigs.base import Reading, Sighting
from controllers.rigs.plant import MovingArm

STRIPS = 4
_FRAME_RATE, _LATENCY, _EXPOSURE = 30.0, 0.05, 0.008  # [Hz], [s], [s]
_HIDDEN_FROM, _HIDDEN_FOR, _HIDDEN_EVERY = 11.0, 0.5, 13.0  # something passes before the tip [s]
_STRIP_NOISE, _STRIP_LAG = 0.003, 0.02  # [V], [s]


class SimulatedCamera:
    """Draws the arm, for the real tracker to read. Frames are stamped as they arrive."""

    def __init__(self, arm: continuum.Arm, moving: MovingArm, count: int, delay: float) -> None:
        """`delay` is the latency that calibration found [s]."""
        from controllers.vision.simulated.scene import Scene

        self._moving, self._delay, self._radius = moving, delay, arm.chain[-1].radius
        self._scene = Scene(arm.length, count, moving.seed)
        self._tracker, self._frame = self._scene.tracker(), moving.frame
        self._due, self._last = 0.0, None
        self._in_flight: collections.deque[tuple[float, list[Sighting]]] = collections.deque()

    def read(self, reading: Reading) -> list[Sighting]:
        if reading.time >= self._due:
            self._due = max(self._due, reading.time - 0.02) + 1 / _FRAME_RATE
            arrival = reading.time + _LATENCY
            seen = self._tracker.sightings(self.images(reading.time), arrival - self._delay)
            self._in_flight.append((arrival, [self._in_world(each) for each in seen]))
        newest: list[Sighting] = []
        while self._in_flight and self._in_flight[0][0] <= reading.time + 1e-6:
            newest = self._in_flight.popleft()[1]
        return newest

    def close(self) -> None:
        pass

    def images(self, time: float) -> list[np.ndarray]:
        from controllers.vision.simulated.render import Placed

        scene, (positions, rotations) = self._scene, self._moving.backbone()
        tip = positions[-1] + rotations[-1] @ self._frame.marker
        smear = (tip - (tip if self._last is None else self._last)) * _FRAME_RATE * _EXPOSURE
        cube, self._last = Placed(scene.cube, rotations[-1], tip, smear), tip
        images = [each.frame([cube], positions, self._radius) for each in scene.renderers]
        if time > _HIDDEN_FROM and (time - _HIDDEN_FROM) % _HIDDEN_EVERY < _HIDDEN_FOR:
            for renderer, image in zip(scene.renderers, images, strict=True):
                renderer.cover(image, tip, 2.5 * scene.size)
        return images

    def _in_world(self, sighting: Sighting) -> Sighting:
        """The simulation's world frame, so that the true tip can be compared with it."""
        frame, scene = self._frame, self._scene
        turn = frame.rotation @ scene.base.rotation
        value = frame.rotation @ scene.in_base_frame(sighting.value) + frame.origin
        return sighting._replace(value=value, covariance=turn @ sighting.covariance @ turn.T)


class WithStrips:
    """A simulated rig with four resistive strips: two on the arm's first third, two on the rest.

    Each answers a bend one way more than the other, feels stretch too, lags, and is noisy.
    """

    def __init__(self, rig: Any) -> None:
        self.rig, self.moving = rig, rig.moving
        self._random = np.random.default_rng([self.moving.seed, 4])
        angles = np.radians([10, 105, 35, 120])
        self._ways = np.column_stack([np.cos(angles), np.sin(angles)]).reshape(2, 2, 2)
        self._volts: np.ndarray | None = None

    def step(self, pressures: np.ndarray, dt: float) -> Reading:
        positions, rotations = self.moving.backbone()
        turns = rotations[:-1].swapaxes(1, 2) @ rotations[1:]
        bends = np.add.reduceat(turns[:, :2, 2], [0, len(turns) // 3])
        stretch = np.linalg.norm(np.diff(positions, axis=0), axis=1).sum() / self.moving.length - 1
        strain = (self._ways @ bends[..., None]).ravel() + 0.5 * stretch
        wanted = 2.5 + 2 * np.tanh(0.5 * strain + 0.05 * strain**2)
        before = wanted if self._volts is None else self._volts
        self._volts = wanted + (before - wanted) * np.exp(-dt / _STRIP_LAG)
        volts = self._volts + self._random.normal(0, _STRIP_NOISE, STRIPS)
        if not hasattr(self.rig, "pneumatics"):
            return dataclasses.replace(self.rig.step(pressures, dt), analog=volts)
        self.rig.pneumatics.spare_volts = volts  # for the board to convert
        return self.rig.step(pressures, dt)

    def vent(self) -> None:
        self.rig.vent()
