"""The arm in a browser. It shows a model or a log, and never commands a rig."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import viser

import continuum
from continuum.errors import SoftarmError
from experiments.scene.live import LogTail
from experiments.scene.puppet import Puppet
from experiments.scene.replay import moments, trail

_FRAME, _LIVE_FRAME = 1 / 30, 1 / 15  # [s]
_SILICONE, _TIP, _TARGET = (110, 170, 225), (30, 30, 30), (235, 90, 40)


class Viewer:
    """The page's events only say what is wanted. `tick` does it, so the newest wish wins."""

    def __init__(
        self, puppet: Puppet, port: int, log: continuum.Log | None, tail: LogTail | None
    ) -> None:
        self._puppet, self._log, self._tail = puppet, log, tail
        self._wanted: Callable[[], None] | None = self._show_sliders
        self._ticked = time.monotonic()
        self._pressures = 0 * puppet.model.limits
        puppet.pose(self._pressures + 0.4 * puppet.model.limits)  # compiles before anyone waits
        self._server = viser.ViserServer(
            host="127.0.0.1", port=port, label="softarm", verbose=False
        )
        self.url = f"http://127.0.0.1:{self._server.get_port()}"
        self._draw_scene()
        self._lay_out_controls()

    def run(self) -> None:
        """Until interrupted."""
        try:
            while True:
                self.tick()
                spent = time.monotonic() - self._ticked
                time.sleep(max((_LIVE_FRAME if self._tail else _FRAME) - spent, 0.001))
        finally:
            self.close()

    def close(self) -> None:
        self._server.stop()

    def tick(self) -> None:
        elapsed, self._ticked = time.monotonic() - self._ticked, time.monotonic()
        wanted, self._wanted = self._wanted, None
        try:
            if self._tail:
                if rows := self._tail.newest():
                    self._show_log(rows, rows.times[-1], f"live, at {rows.times[-1]:.1f} s")
            elif self._log and self._playing.value:
                self._clock.value = (self._clock.value + elapsed) % np.ptp(self._log.times)
                self._show_replay()
            elif wanted:
                wanted()
        except SoftarmError as error:
            self._status.value = str(error)

    def _draw_scene(self) -> None:
        scene, puppet, length = self._server.scene, self._puppet, self._puppet.along[-1]
        skin, count, frame = puppet.skin, len(puppet.along), puppet.model.frame
        scene.set_up_direction(puppet.up)
        scene.configure_default_lights(cast_shadow=False)  # shadows are slow without a GPU
        base, axes = np.asarray(frame.origin), np.asarray(frame.rotation)
        middle, camera = base + 0.55 * length * axes[:, 2], self._server.initial_camera
        side = np.cross(puppet.up, axes[:, 0])
        camera.position = middle + length * (1.1 * axes[:, 0] + 0.6 * side + 0.3 * puppet.up)
        camera.look_at, camera.up, camera.near = middle, puppet.up, length / 100
        self._mesh = scene.add_mesh_skinned(
            "/arm",
            skin.vertices,
            skin.faces,
            bone_wxyzs=np.tile([1.0, 0, 0, 0], (count, 1)),
            bone_positions=np.outer(puppet.along, [0, 0, 1]),
            skin_weights=np.eye(count)[skin.bones],
            color=_SILICONE,
        )
        scene.add_frame("/world", axes_length=length / 6, axes_radius=length / 300)
        self._tip = scene.add_icosphere("/tip", length / 90, _TIP)
        self._mark = scene.add_icosphere("/mark", length / 70, _TARGET, opacity=0.7, visible=False)
        self._handle = scene.add_transform_controls(
            "/target", length / 3, disable_rotations=True, depth_test=False, visible=False
        )
        self._when_moved(self._handle, lambda: self._reach(np.array(self._handle.position)))
        if self._log:
            times = np.linspace(self._log.times[0], self._log.times[-1], 2000)
            for name, colour, line in zip(
                ("tips", "targets"), (_TIP, _TARGET), moments(self._log, times)[1:], strict=True
            ):
                pieces = trail(line, length / 100)
                scene.add_line_segments(f"/{name}", pieces, colour, thickness=length / 600)

    def _lay_out_controls(self) -> None:
        gui: Any = self._server.gui  # viser's types hide that a value can be set
        watching = self._tail is not None
        gui.configure_theme(control_width="large", show_logo=False, show_share_button=False)
        self._status = gui.add_text("Status", "", disabled=True, multiline=True)
        if self._log:
            self._playing = gui.add_checkbox("Play", True)
            self._clock = gui.add_slider("Time [s]", 0.0, float(np.ptp(self._log.times)), 0.01, 0.0)
            self._when_moved(self._clock, self._show_replay)
        self._target = gui.add_vector3("Target [mm]", (0, 0, 0), step=0.1, disabled=watching)
        self._when_moved(self._target, lambda: self._reach(np.array(self._target.value) / 1e3))
        self._sliders = [
            gui.add_slider(f"p{number} [kPa]", 0.0, limit / 1e3, 0.1, 0.0, disabled=watching)
            for number, limit in enumerate(self._puppet.model.limits.tolist(), 1)
        ]
        for slider in self._sliders:
            self._when_moved(slider, self._show_sliders)

    def _when_moved(self, control: Any, action: Callable[[], None]) -> None:
        def moved(event: Any) -> None:
            if event.client is not None:  # or else this program has set it
                if self._log:
                    self._playing.value = False
                self._wanted = action

        control.on_update(moved)

    def _show_sliders(self) -> None:
        tip = self._show(np.array([slider.value for slider in self._sliders]) * 1e3, "at rest")
        self._aim_at(tip, handle=True)

    def _reach(self, target: np.ndarray) -> None:
        found = continuum.solve_ik(self._puppet.model, target, guess=self._pressures)
        note = (
            "target reached" if found.converged else f"out of reach by {found.error * 1e3:.1f} mm"
        )
        self._show(found.pressures, note)
        self._aim_at(target, handle=True)

    def _show_replay(self) -> None:
        assert self._log
        now = self._clock.value
        self._show_log(self._log, self._log.times[0] + now, f"replay, at {now:.1f} s")

    def _show_log(self, log: continuum.Log, now: float, note: str) -> None:
        pressures, tip, target = (part[0] for part in moments(log, np.array([now])))
        tip = self._show(pressures, note, tip)
        self._aim_at(
            target if np.isfinite(target).all() else tip,
            handle=not (self._tail or self._playing.value),
        )

    def _show(self, pressures: np.ndarray, note: str, tip: np.ndarray | None = None) -> np.ndarray:
        """Returns where the tip is drawn [m]."""
        self._pressures = np.clip(pressures, 0, self._puppet.model.limits)
        pose = self._puppet.pose(self._pressures, tip)
        with self._server.atomic():
            for bone, position, turn in zip(
                self._mesh.bones, pose.positions, pose.quaternions, strict=True
            ):
                bone.position, bone.wxyz = position, turn
            for slider, pressure in zip(self._sliders, self._pressures, strict=True):
                if self._wanted is None:  # or else the user has moved on meanwhile
                    slider.value = round(pressure / 1e3, 1)
            self._tip.position = pose.tip
            place = ", ".join(f"{value:.1f}" for value in pose.tip.round(4) * 1e3 + 0.0)
            self._status.value = f"{note}\ntip at {place} mm"
        return pose.tip

    def _aim_at(self, target: np.ndarray, *, handle: bool) -> None:
        self._mark.position, self._mark.visible = target, True
        self._handle.visible = handle and bool(self._sliders)
        if self._wanted is None:
            self._handle.position, self._target.value = target, tuple((target * 1e3).round(1))
