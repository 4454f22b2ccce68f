"""A fit's drive over every tick of its logs, and its derivatives by finite differences.

Until the coupling, each channel runs on its own. So the drives of all the differences run side by
side, as if they were one drive with many channels, and XLA vectorises over those.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax import Array

from continuum.calibration.samples import Samples
from continuum.calibration.sensors import chunks
from continuum.compiled import calling_thread
from continuum.mechanics.drive import MANY_CHANNELS
from continuum.models import Drive, DriveState
from continuum.precision import jit64

_PADDING = 512  # ticks: logs of about one length share compiled code
_MIXING = ("coupling", "rbf_centres", "rbf_inputs", "rbf_widths", "rbf_weights")
_PER_CHANNEL = ("lag", "offset", "slopes", "vacuum_slopes")


class Direction(NamedTuple):
    """A unit step in k entries of one of the drive's parameters, on every channel at once."""

    columns: np.ndarray  # (channels, k) of theta, or (1, k) where the channels share them
    shape: np.ndarray  # (k,)

    def add_to(self, jacobian: np.ndarray, by_channel: np.ndarray) -> None:
        """`by_channel` (..., channels) is the derivative along it, through each one's pressure."""
        own = by_channel if len(self.columns) > 1 else by_channel.sum(-1, keepdims=True)
        jacobian[..., self.columns] += own[..., None] * self.shape


def directions_in(index: np.ndarray, wanted: np.ndarray) -> list[Direction]:
    """As few as span the `wanted` ones, in the (channels or 1, entries) columns of a parameter.

    A pressure law that has only a trend needs one, however many knots it has.
    """
    index = index[:, wanted[index].any((0, 2))]
    if index.shape[1] > 1:
        shapes = scipy.linalg.orth(np.hstack(list(wanted[index]))).T
        if len(shapes) < index.shape[1]:
            return [Direction(index, shape) for shape in shapes]
    return [Direction(columns[:, None], np.ones(1)) for columns in index.T]


def each_channel(drives: Sequence[Drive], samples: Samples) -> tuple[np.ndarray, np.ndarray]:
    """The pressures after the memory effects, and after the law too [Pa].

    Each is (T and some padding, drives, channels).
    """
    program = np.pad(samples.program, ((0, -len(samples.program) % _PADDING), (0, 0)))
    resets = np.isin(np.arange(len(program)), samples.starts[:-1])
    stacked, parts = Drive._make(map(np.array, zip(*drives, strict=True))), []
    count, channels = stacked.lag.shape
    for lanes in chunks(count * channels, MANY_CHANNELS):
        which, channel = np.divmod(lanes, channels)
        with jax.default_device(calling_thread()):
            drive = _side_by_side(stacked, which, channel)
            parts.append(_run_channels(drive, program.take(channel, 1), resets, samples.tick))
    inner, lawed = (
        np.hstack(each)[:, : count * channels].reshape(-1, count, channels)
        for each in zip(*parts, strict=True)
    )
    return inner, lawed


def _side_by_side(stacked: Drive, which: np.ndarray, channel: np.ndarray) -> Drive:
    """One drive whose channels are these of those. What a drive's channels share gets an axis."""
    fields = {}
    for name, leaf in stacked._asdict().items():
        if name in _PER_CHANNEL:
            fields[name] = leaf[which, channel]
        else:
            fields[name] = np.zeros(0) if name in _MIXING else leaf[which].T
    return Drive(**fields)


@jit64
def _run_channels(drive: Drive, program: Array, resets: Array, tick: Array) -> tuple[Array, Array]:
    def step(state: DriveState, row: tuple[Array, Array]) -> tuple[DriveState, Array]:
        commands, reset = row
        state = jax.tree.map(lambda held: jnp.where(reset, commands, held), state)
        return drive.step_memory(state, commands, tick)

    inner = jax.lax.scan(step, drive.rest(program[0]), (program, resets))[1]
    return inner, drive.law(inner)


def effective_and_changes(
    drive: Drive, stepped: Sequence[Drive], samples: Samples
) -> tuple[np.ndarray, np.ndarray]:
    """(T, channels) effective pressures, and (T, stepped, channels) how others' differ [Pa].

    Single precision is ample for the differences, and quicker to convolve.
    """
    changed = [_changed_fields(drive, other) for other in stepped]
    # Those that differ only in how the channels mix share the first drive's run.
    runs = [bool(names.difference(_MIXING)) for names in changed]
    inner, lawed = each_channel([drive, *itertools.compress(stepped, runs)], samples)

    def effective_of(drive: Drive, run: int) -> np.ndarray:
        if not drive.coupling.any() and not drive.rbf_weights.any():
            return lawed[:, run]
        with jax.default_device(calling_thread()):
            return _mixed(drive.trimmed(), lawed[:, run], inner[:, run])

    @functools.cache
    def bases() -> np.ndarray:
        return _bases(drive, lawed[:, 0], inner[:, 0])

    effective = np.ascontiguousarray(effective_of(drive, 0))
    changes = np.empty((len(effective), len(stepped), effective.shape[1]), np.float32)
    for place, (other, run) in enumerate(zip(stepped, np.cumsum(runs) * runs, strict=True)):
        if changed[place] == {"rbf_weights"}:  # it is linear in those, and they are many
            added = other.rbf_weights - drive.rbf_weights
            changes[:, place] = bases()[:, added.any(0)] @ added.T[added.any(0)]
        else:
            changes[:, place] = effective_of(other, run) - effective
    return effective, changes


def _changed_fields(drive: Drive, other: Drive) -> set[str]:
    pairs = zip(Drive._fields, drive, other, strict=True)
    return {name for name, old, new in pairs if old.tobytes() != new.tobytes()}


@jit64
def _mixed(drive: Drive, lawed: Array, pressures: Array) -> Array:
    return drive.with_residual(drive.coupled(lawed, pressures))


@jit64
def _bases(drive: Drive, lawed: Array, pressures: Array) -> Array:
    return drive.bases(drive.coupled(lawed, pressures))
