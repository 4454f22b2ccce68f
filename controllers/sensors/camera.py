"""A camera or a pair as a sensor: live and watched beside the control loop, or simulated."""

import collections
import contextlib
import sys
import threading
import time

import numpy as np

import continuum
from continuum.errors import InputError, RigError, SoftarmError
from controllers.rigs.base import Reading, Sighting
from controllers.rigs.simulated import MovingArm
from controllers.sensor_tables import SensorTable
from controllers.sensors.base import Sensor
from controllers.vision.frames import Settings, captured
from controllers.vision.lens_files import read_lens
from controllers.vision.rendering import Placed, Scene
from controllers.vision.tracker import Tracker

_TURN = 5e-4  # the longest that detection may keep the interpreter from the loop [s]

_FRAME_RATE, _LATENCY, _EXPOSURE = 30.0, 0.05, 0.008  # [Hz], [s], [s]
_HIDDEN_FROM, _HIDDEN_FOR, _HIDDEN_EVERY = 11.0, 0.5, 13.0  # something passes before the tip [s]


def tracker_for(table: SensorTable) -> Tracker:
    """A camera's tracker, with its calibration files read."""
    names = [f"camera {each}" if isinstance(each, int) else each for each in table.source]
    return Tracker(table, [read_lens(file) for file in table.calibration], names)


def settings_for(table: SensorTable, tracker: Tracker) -> list[Settings]:
    """For each live camera. Its focus and size are those of its calibration."""
    settings = []
    for view in tracker.views:
        focus = table.focus if view.lens.focus is None else view.lens.focus
        if table.focus not in (None, focus):
            raise InputError(
                f"{view.lens.source}: was calibrated at the focus {focus:g}, not {table.focus:g}. "
                "Remove the sensor's 'focus', or calibrate the camera again with --focus."
            )
        settings.append(Settings(table.rate, table.exposure, focus, view.lens.size))
    return settings


class Camera(Sensor):
    """Tracks the markers on a thread of its own, and hands on only the newest result."""

    def __init__(self, table: SensorTable, delay: float) -> None:
        """`delay` is from a frame's capture to its arrival [s]."""
        self._tracker, self._delay, self._stack = tracker_for(table), delay, contextlib.ExitStack()
        self._newest: collections.deque[list[Sighting]] = collections.deque(maxlen=1)
        self._fault: Exception | None = None
        self._closed = False
        settings = settings_for(table, self._tracker)
        self._next = self._stack.enter_context(captured(table.source, settings))
        self._stack.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(_TURN)
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def read(self, reading: Reading) -> list[Sighting]:
        """The newest sightings, at their capture time. Raises if the camera has failed."""
        if self._fault:
            raise self._fault
        shift = reading.time - time.perf_counter() - self._delay
        found = self._newest.pop() if self._newest else []
        return [sighting._replace(time=sighting.time + shift) for sighting in found]

    def close(self) -> None:
        """Release the cameras."""
        self._closed = True
        self._stack.close()
        self._thread.join(1.0)

    def _run(self) -> None:
        try:
            while not self._closed:
                self._newest.append(self._tracker.sightings(*self._next()))
        except SoftarmError as error:
            self._fault = error
        except Exception as error:
            self._fault = RigError(f"the camera's tracker failed: {error}")


class SimulatedCamera(Sensor):
    """Draws the arm, for the real tracker to read. Frames are stamped as they arrive."""

    def __init__(self, arm: continuum.Arm, moving: MovingArm, count: int, delay: float) -> None:
        """`delay` is the latency that calibration found [s]."""
        self._moving, self._delay, self._radius = moving, delay, arm.chain[-1].outer_radius
        self._scene = Scene(arm.length, count, moving.seed)
        self._tracker, self._frame = self._scene.tracker(), moving.frame
        self._due, self._last = 0.0, None
        self._in_flight: collections.deque[tuple[float, list[Sighting]]] = collections.deque()

    def read(self, reading: Reading) -> list[Sighting]:
        """Draw a frame if one is due, and give the newest whose latency has passed."""
        if reading.time >= self._due:
            self._due = max(self._due, reading.time - 0.02) + 1 / _FRAME_RATE
            arrival = reading.time + _LATENCY
            seen = self._tracker.sightings(self.images(reading.time), arrival - self._delay)
            self._in_flight.append((arrival, [self._in_world(each) for each in seen]))
        newest: list[Sighting] = []
        while self._in_flight and self._in_flight[0][0] <= reading.time + 1e-6:
            newest = self._in_flight.popleft()[1]
        return newest

    def images(self, time: float) -> list[np.ndarray]:
        """Each camera's grey image of the arm as it is now. `time` [s] decides what hides it."""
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
