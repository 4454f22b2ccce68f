"""The arm in a browser. It shows a model or a log, and never commands a rig."""

import contextlib
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from html import escape
from typing import Any

import numpy as np
import viser

import continuum
from continuum.errors import SoftarmError, SoftarmWarning
from experiments.console import listed, quantities, quantity
from experiments.reports.page import opening
from experiments.scene.puppet import Puppet
from experiments.scene.replay import LogTail, Replay, open_source
from experiments.scene.stage import Stage

_FRAME, _LIVE_FRAME = 1 / 30, 1 / 10  # [s]
_NOTE = '<div style="font-size: .8rem; padding: 0 .7rem; overflow-wrap: anywhere; {}">{}</div>'
_SOLVING = "solving\N{HORIZONTAL ELLIPSIS}"


@contextlib.contextmanager
def noting_warnings() -> Iterator[list[str]]:
    """Yields a list that gathers softarm's warnings. They reach the terminal too."""
    noted, show = [], warnings.showwarning

    def note(message: Any, category: type[Warning], *place: Any, **more: Any) -> None:
        if issubclass(category, SoftarmWarning):
            noted.append(str(message))
        show(message, category, *place, **more)

    with warnings.catch_warnings():
        warnings.simplefilter("always", SoftarmWarning)
        warnings.showwarning = note
        yield noted


class Viewer:
    """The page's events only say what is wanted. `tick` does it, so the newest wish wins."""

    def __init__(
        self,
        puppet: Puppet,
        port: int,
        replay: Replay | None,
        tail: LogTail | None,
        notes: Sequence[str] = (),
    ) -> None:
        """`notes` are warnings that hold whatever the pose."""
        self._puppet, self._tail, self._notes = puppet, tail, notes
        self._replay: Replay | None = None
        self._wanted: Callable[[], None] | None = None
        self._ticked, self._now, self._live = time.monotonic(), 0.0, tail is not None
        self._pressures = np.zeros_like(puppet.model.bounds.upper)
        puppet.pose(self._pressures)  # compiles before anyone waits
        self._server = viser.ViserServer("127.0.0.1", port, label="softarm", verbose=False)
        self.url = f"http://127.0.0.1:{self._server.get_port()}"
        self._stage = Stage(self._server, puppet)
        self._lay_out_controls()
        self._offer(replay)
        self._show_sliders()
        if tail:
            self._status.value = "waiting for the log to grow"

    def run(self) -> None:
        """Until interrupted."""
        try:
            while True:
                self.tick()
                spent = time.monotonic() - self._ticked
                time.sleep(max((_LIVE_FRAME if self._live else _FRAME) - spent, 0.001))
        finally:
            self.close()

    def close(self) -> None:
        """Stop serving the page."""
        self._server.stop()

    def tick(self) -> None:
        """Draw one frame: follow a live log, play on, or do what the page last asked for."""
        elapsed, self._ticked = time.monotonic() - self._ticked, time.monotonic()
        wanted, self._wanted = self._wanted, None
        try:
            if self._tail:
                self._follow(self._tail)
            if (replay := self._replay) and self._playing.value:
                played = (self._now + elapsed - replay.start) % (replay.end - replay.start)
                self._seek(replay.start + played)
            elif wanted:
                wanted()
        except SoftarmError as error:
            self._status.value = str(error)

    def _lay_out_controls(self) -> None:
        gui: Any = self._server.gui  # viser's types hide that a value can be set
        gui.configure_theme(control_width="large", show_logo=False, show_share_button=False)
        self._verdict = gui.add_html("")
        self._status = gui.add_text("Status", "", disabled=True, multiline=True)
        self._warnings = gui.add_html("")
        # viser's boxes for numbers turn a typed -0.5 into 0.5, as "-0" loses its sign. So whatever
        # may be negative is typed as text, and the time's slider is of the kind that has no box.
        self._playing = gui.add_checkbox("Play", self._tail is None)
        self._clock = gui.add_multi_slider("Time [s]", 0.0, 1.0, 0.01, (0.0,))
        self._time = gui.add_text("Go to [s]", "")
        self._target = gui.add_text("Target [mm]", "", hint="x, y, z")
        ranges = (np.transpose(self._puppet.model.bounds) / 1e3).tolist()
        self._sliders = [
            gui.add_slider(f"p{number} [kPa]", lower, upper, 0.1, 0.0, marks=_marks(lower, upper))
            for number, (lower, upper) in enumerate(ranges, 1)
        ]
        self._when_moved(self._clock, self._seek_dragged)
        self._playing.on_update(self._play_or_pause)
        self._when_moved(self._time, self._seek_typed)
        self._when_moved(self._target, self._reach_typed)
        self._when_moved(self._stage.handle, self._reach_dragged)
        for slider in self._sliders:
            self._when_moved(slider, self._show_sliders)

    def _when_moved(self, control: Any, action: Callable[[], None]) -> None:
        def moved(event: Any) -> None:
            if event.client is not None:  # or else this program has set it
                self._playing.value, self._wanted = False, action

        control.on_update(moved)

    def _play_or_pause(self, event: Any) -> None:
        if event.client is not None:
            self._time.value = self._target.value = ""
            self._wanted = lambda: self._seek(self._now)

    def _offer(self, replay: Replay | None) -> None:
        """Shows the controls that go with this replay, or with none."""
        self._replay, sentences = replay, replay.verdict if replay else ()
        self._verdict.content = _NOTE.format("", opening(sentences)) if sentences else ""
        for control in (self._playing, self._clock, self._time):
            control.visible = replay is not None
        self._time.value = self._target.value = ""
        for control in (self._target, *self._sliders):
            control.disabled = self._live
        if replay:
            self._clock.min, self._clock.max = round(replay.start, 2), round(replay.end, 2)
            self._now = replay.start
            self._stage.show_trails(replay)

    def _follow(self, tail: LogTail) -> None:
        rows, ended = tail.newest(), tail.has_ended
        if rows and not ended:
            if not self._live:  # it had only stalled
                self._live = True
                self._offer(None)
            self._show_moment(rows, rows.end, "live")
        elif ended and (self._live or rows):
            self._live = self._playing.value = False
            self._status.value = "not live: the log has ended"
            replay = open_source(tail.folder, None)[1]
            assert replay
            self._offer(replay)
            self._seek(replay.end, "not live: the log has ended")

    def _seek(self, now: float, mode: str = "replay") -> None:
        assert self._replay
        self._now = float(np.clip(now, self._replay.start, self._replay.end))
        if self._wanted is None:  # or else the user has moved on meanwhile
            self._clock.value = (self._now,)
        self._show_moment(self._replay, self._now, mode)

    def _seek_typed(self) -> None:
        self._seek(quantity("Go to", self._time.value, "time"))

    def _seek_dragged(self) -> None:
        self._time.value = ""
        self._seek(self._clock.value[0])

    def _show_moment(self, replay: Replay, now: float, mode: str) -> None:
        pressures, tip, measured, target = (part[0] for part in replay.at(np.array([now])))
        lines = [f"{mode}, at {listed([now], 2)} s"]
        if np.isnan(tip).any():
            lines.append("tip not measured, so its error is unknown. The grey arm is the model's")
        else:
            lines.append(f"{'true' if replay.simulated else 'measured'} tip at {_in_mm(tip)} mm")
        for name, place in (("true", tip if replay.simulated else np.nan), ("measured", measured)):
            if np.isfinite(error := np.linalg.norm(place - target)):
                lines.append(f"{name} error {error * 1e3:.2f} mm")
        if replay.simulated and np.isnan(measured).any():
            lines.append("tip not measured")
        drawn = self._show(pressures, tip)
        self._put_sliders()
        self._status.value = "\n".join(lines)
        self._stage.show_target(target)
        self._put_handle(target if np.isfinite(target).all() else drawn)

    def _show_sliders(self) -> None:
        tip = self._show(np.array([slider.value for slider in self._sliders]) * 1e3)
        self._status.value = f"at rest\nthe model's tip at {_in_mm(tip)} mm"
        self._stage.show_target(tip)
        self._put_handle(tip)

    def _reach_typed(self) -> None:
        self._reach(np.array(quantities("Target", self._target.value, "length", 3)), typed=True)

    def _reach_dragged(self) -> None:
        self._reach(np.array(self._stage.handle.position), typed=False)

    def _reach(self, target: np.ndarray, *, typed: bool) -> None:
        self._status.value = _SOLVING
        self._stage.show_target(target)
        self._server.flush()
        found = continuum.solve_ik(self._puppet.model, target, guess=self._pressures)
        tip = self._show(found.pressures)
        self._put_sliders()
        self._put_handle(target, typed=typed)
        if self._wanted is None:  # or else this is no longer the target
            miss = f"out of reach by {found.error * 1e3:.1f} mm"
            note = "target reached" if found.converged else miss
            self._status.value = f"{note}\nthe model's tip at {_in_mm(tip)} mm"

    def _show(self, pressures: np.ndarray, logged: np.ndarray | None = None) -> np.ndarray:
        """`logged` is a log's tip [m], NaN if it has none. Returns where the arm's is drawn [m]."""
        self._pressures = self._puppet.model.bounds.clip(pressures)
        with noting_warnings() as noted:
            pose = self._puppet.pose(self._pressures, logged)
        notes = dict.fromkeys([*noted, *self._notes])
        said = "".join(f"<p>Warning: {escape(note)}" for note in notes)
        with self._server.atomic():
            self._stage.show_arm(pose, pose.tip if logged is None else logged)
            self._warnings.content = said and _NOTE.format("color: #b42318", said)
        return pose.tip

    def _put_sliders(self) -> None:
        for slider, pressure in zip(self._sliders, self._pressures, strict=True):
            if self._wanted is None:
                slider.value = round(pressure / 1e3, 1)

    def _put_handle(self, place: np.ndarray, *, typed: bool = False) -> None:
        """Its text is not written as it is typed, nor at every frame: that would undo typing."""
        moving = self._live or (self._replay is not None and self._playing.value)
        self._stage.handle.visible = bool(self._sliders) and not moving
        if self._wanted is None:
            self._stage.handle.position = place
            if not (typed or moving):
                self._target.value = _in_mm(place)


def _marks(lower: float, upper: float) -> tuple[tuple[float, str], ...] | None:
    """A slider that goes both ways also shows where it is vented. None is only its ends."""
    return tuple((each, f"{each:g}") for each in (lower, 0.0, upper)) if lower < 0 < upper else None


def _in_mm(position: np.ndarray) -> str:
    return listed(position * 1e3, 1)
