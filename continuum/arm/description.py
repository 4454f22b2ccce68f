"""The arm, and its file."""

import itertools
import os
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, Self

import numpy as np
import pydantic
import tomlkit
from pydantic import BeforeValidator, Field

from continuum.arm.actuators import Chambers
from continuum.arm.cad import Cad
from continuum.arm.composite import section_properties
from continuum.arm.fitted import Calibration, ChannelFit, SegmentFit, SimulatedPlant
from continuum.arm.rewriting import update
from continuum.arm.segment import MAX_SEGMENTS, Cap, Payload, Segment, mean_area_factor
from continuum.arm.surrogate import SegmentLaw, Surrogate, beneath_law, fingerprint
from continuum.bounds import Bounds
from continuum.errors import InputError, suggest
from continuum.files.disk import PathLike, read_text, write_atomically
from continuum.files.schema import TOML_LIMIT_MB, Table, load_table, one_of

FORMAT = 1
GRAVITY = 9.81  # m/s^2
MOUNTS = {
    "hanging": (0.0, 0.0, GRAVITY),
    "upright": (0.0, 0.0, -GRAVITY),
    "horizontal": (0.0, -GRAVITY, 0.0),
    "weightless": (0.0, 0.0, 0.0),
}
_TILTED = " For a tilted base, give gravity = [x, y, z] instead."
_EXAMPLES = Path(__file__).parent / "examples"


def _three(numbers: Any) -> Any:
    if isinstance(numbers, str | int | float) or (isinstance(numbers, list) and len(numbers) != 3):
        raise InputError("must be a direction of three numbers, like [0, -1, 1].")
    return numbers


class Arm(Table):
    """A frozen description of an arm, calibrated or not. Every quantity is in SI."""

    format: int = FORMAT
    mount: Annotated[str, one_of(*MOUNTS, otherwise=_TILTED)] | None = None
    gravity: Annotated[tuple[float, float, float], BeforeValidator(_three)] | None = (
        None  # in place of `mount`: its direction
    )
    payload: Payload = 0.0
    segments: Annotated[tuple[Segment, ...], Field(min_length=1)]
    cad: Cad | None = None
    surrogate: Surrogate | None = None
    calibration: Calibration | None = None
    simulated_plant: SimulatedPlant | None = None

    @property
    def chain(self) -> tuple[Segment, ...]:
        """The segments from base to tip, with repeats written out."""
        return tuple(segment for segment in self.segments for _ in range(segment.repeat))

    @property
    def length(self) -> float:
        """From base to tip at rest, caps included [m]."""
        return sum(segment.length + segment.cap.length for segment in self.chain)

    @property
    def channels(self) -> int:
        """The number of pressures that drive it: one for each hose."""
        return int(self.chamber_channels.max(initial=-1)) + 1

    @property
    def gravity_vector(self) -> np.ndarray:
        """(3,) in the base frame, as calibration found it [m/s^2]."""
        return self.gravity_in(np)

    def gravity_in(self, xp: ModuleType) -> Any:
        """As `gravity_vector`. `xp` is numpy, or jax.numpy where JAX traces the direction."""
        if self.gravity is None:
            return xp.array(MOUNTS[str(self.mount)])
        direction = xp.array(self.gravity) / xp.abs(xp.array(self.gravity)).max()
        if self.calibration and any(turn := self.calibration.gravity_turn):
            from scipy.spatial.transform import Rotation

            direction = Rotation.from_rotvec(turn).as_matrix() @ direction
        return GRAVITY * direction / xp.linalg.norm(direction)

    @property
    def fit(self) -> Calibration:
        """The calibration, or the one that changes nothing."""
        return self.calibration or Calibration(
            segments=(SegmentFit(),) * len(self.chain),
            channels=tuple(
                ChannelFit(chamber=index + 1, identified=False) for index in range(self.channels)
            ),
        )

    @property
    def hoses(self) -> np.ndarray:
        """(channels,): which of the file's channels each of the rig's is, counted from 0."""
        return np.array([channel.chamber - 1 for channel in self.fit.channels], dtype=int)

    @property
    def chamber_segments(self) -> np.ndarray:
        """(chambers,): the segment that holds each chamber, counted from 0."""
        return np.repeat(np.arange(len(self.chain)), [s.chamber_count for s in self.chain])

    @property
    def chamber_channels(self) -> np.ndarray:
        """(chambers,): the file's channel that feeds each, counted from 0.

        Chambers that name none take the lowest free ones, in order from the base.
        """
        tables = [table for segment in self.chain for table in segment.chamber_tables]
        named = [n for table in tables for n in table.channels or [0] * len(table.directions)]
        taken = set(named)
        free = (number for number in itertools.count(1) if number not in taken)
        return np.array([number or next(free) for number in named], dtype=int) - 1

    @property
    def channel_segments(self) -> np.ndarray:
        """(channels,): the first segment that each of the file's channels feeds."""
        return self.chamber_segments[np.unique(self.chamber_channels, return_index=True)[1]]

    @property
    def bounds(self) -> Bounds:
        """The range of pressure that all the chambers of each channel allow."""
        ranges = [table.pressure_range for s in self.chain for table, _ in s.each_chamber]
        lowest, highest = np.reshape(ranges, (-1, 2)).T
        fed = self.hoses[:, None] == self.chamber_channels
        return Bounds(
            np.where(fed, lowest, -np.inf).max(1, initial=-np.inf),
            np.where(fed, highest, np.inf).min(1, initial=np.inf),
        )

    @property
    def limits(self) -> np.ndarray:
        """(channels,): the upper bounds [Pa]."""
        return self.bounds.upper

    @property
    def rig_bounds(self) -> Bounds:
        """What a rig may be sent. A hose that calibration has not mapped could feed any chamber."""
        bounds, identified = self.bounds, [channel.identified for channel in self.fit.channels]
        return Bounds(*np.where(identified, bounds, bounds.common))

    def mass_beyond(self, place: int) -> float:
        """What the soft part of the segment at this place in the chain carries [kg]."""
        later = self.chain[place + 1 :]
        soft = sum(
            s.solid.density * section_properties(s).area * s.length * mean_area_factor(s.taper)
            for s in later
        )
        return soft + sum(s.cap.mass for s in self.chain[max(place, 0) :]) + self.payload

    def uncalibrated(self) -> "Arm":
        """Without its calibration, and the simulated plant that goes with one."""
        return self.model_copy(update={"calibration": None, "simulated_plant": None})

    def has(self, kind: type[Chambers]) -> bool:
        """Whether any of its chambers is of this kind."""
        return any(isinstance(table, kind) for s in self.segments for table in s.chamber_tables)

    def segment_alone(self, place: int) -> "Arm":
        """The soft part at this place in the chain as an arm, with no weight and no calibration.

        Each of its chambers has a hose of its own.
        """
        segment = self.chain[place]
        tables = tuple(t.model_copy(update={"channels": None}) for t in segment.chamber_tables)
        chambers = tables if isinstance(segment.chambers, tuple) else next(iter(tables), None)
        segment = segment.model_copy(update={"repeat": 1, "cap": Cap(), "chambers": chambers})
        return Arm(mount="weightless", segments=(segment,), cad=self.cad)

    def beneath_surrogate(self) -> "Arm":
        """The arm whose plain rod a surrogate's laws add to."""
        return self.model_copy(update={"segments": tuple(map(beneath_law, self.segments))})

    def kinds_of_segment(self) -> dict[str, list[int]]:
        """For each fingerprint, the places in the chain of the segments that have it."""
        kinds: dict[str, list[int]] = {}
        for place, segment in enumerate(self.chain):
            kinds.setdefault(fingerprint(segment, self.cad), []).append(place)
        return kinds

    def surrogate_laws(self) -> list[SegmentLaw]:
        """One for each segment of the chain. Raises InputError if any is missing or stale."""
        rebuild = "softarm surrogate ARM -o OUT.toml"
        if not self.surrogate:
            raise InputError(f"the arm file has no surrogate. Build one with: {rebuild}")
        stored, laws = {law.fingerprint: law for law in self.surrogate.laws}, []
        for place, segment in enumerate(self.chain):
            law = stored.get(fingerprint(segment, self.cad))
            if law is None or law.chambers != segment.chamber_count:
                raise InputError(
                    f"the surrogate is stale: the geometry or material of segment {place + 1} has "
                    f"changed since it was built. Build it again ({rebuild}), or use the rod "
                    "(--model rod, or delete [surrogate])."
                )
            laws.append(law)
        return laws

    @pydantic.model_validator(mode="after")
    def _check_gravity(self) -> Self:
        if self.mount is None and self.gravity is None:
            raise InputError("'mount' is missing. Add it, or the direction of 'gravity'.")
        if self.mount and self.gravity:
            raise InputError("give 'mount' or 'gravity', but not both.")
        if self.gravity and not any(self.gravity):
            raise InputError('gravity is a direction, and is zero. Use mount = "weightless".')
        return self

    @pydantic.model_validator(mode="after")
    def _check_counts(self) -> Self:
        count = sum(segment.repeat for segment in self.segments)
        if count > MAX_SEGMENTS:
            raise InputError(f"{count} segments, and the limit is {MAX_SEGMENTS}. Check 'repeat'.")
        if self.cad and count != 1:
            raise InputError(
                f"an arm with [cad] has one segment, its rough equivalent for the rod and pcc "
                f"models, and this has {count}. Merge them, or remove [cad]."
            )
        named = {n for s in self.segments for t in s.chamber_tables for n in t.channels or ()}
        too_high = max(named, default=0) > len(self.chamber_segments)
        if too_high or self.channels > len(set(self.chamber_channels)):
            raise InputError(
                f"a chamber names channel {max(named)}, but a lower one feeds none. Number the "
                "channels from 1, with no gaps."
            )
        for fit in (self.calibration, self.simulated_plant and self.simulated_plant.basis):
            if fit and (len(fit.segments), len(fit.channels)) != (count, self.channels):
                raise InputError(
                    f"the calibration is for {len(fit.segments)} segments and {len(fit.channels)} "
                    f"channels, but the arm has {count} and {self.channels}. Delete the "
                    "[calibration] and [simulated_plant] tables and calibrate again."
                )
        if (closed := self.bounds.span <= 0).any():
            raise InputError(
                f"channel {closed.argmax() + 1} feeds one chamber that takes only pressure and "
                "one that takes only vacuum. Give them a channel each."
            )
        return self


def load_arm(path: PathLike) -> Arm:
    """Read an arm file. Raises InputError, naming the place, if anything in it is wrong."""
    arm = load_table(path, Arm, FORMAT)
    if arm.cad:
        cad = arm.cad.model_copy(update={"file": _located(arm.cad.file, Path(path).parent)})
        arm = arm.model_copy(update={"cad": cad})
    return arm


def save_arm(arm: Arm, path: PathLike, *, like: PathLike | None = None) -> None:
    """Write an arm file. What is unchanged from the file `like` keeps its wording and comments."""
    original = load_arm(like) if like else None
    document = tomlkit.parse(read_text(like, TOML_LIMIT_MB) if like else "")
    spelling = {key.lower(): key for key in document}
    values = {"format": FORMAT} | arm.model_dump(mode="json", exclude_defaults=True)
    for key in Arm.model_fields:
        if original and key in spelling and _only_resized(original, arm, key):
            before, after = (
                each.model_dump(mode="json", include={key}) for each in (original, arm)
            )
            update(document, key, before[key], after[key])
        elif original is None or key not in spelling or getattr(original, key) != getattr(arm, key):
            document.pop(spelling.get(key, key), None)
            if key in values:
                document[key] = values[key]
    if arm.cad:
        table: Any = document["cad" if "cad" in document else spelling["cad"]]
        key = next(key for key in table if key.lower() == "file")
        target, folder = os.path.realpath(arm.cad.file), Path(path).parent
        reworded = original is None or original.cad != arm.cad
        if reworded or _located(table[key], folder) != target:
            table[key] = _seen_from(target, folder)
    write_atomically(path, tomlkit.dumps(document))


def _only_resized(original: Arm, arm: Arm, key: str) -> bool:
    """Whether the file's text of this key can be kept, with other numbers in it."""

    def parts(segment: Segment) -> list[Any]:
        tables = segment.section, segment.material, segment.limiting_layer, segment.spine
        return [*map(type, tables + segment.chamber_tables), segment.solid.name, segment.solid.law]

    alike = list(map(parts, original.segments)) == list(map(parts, arm.segments))
    return key == "payload" or (key == "segments" and alike)


def _located(file: str, folder: Path) -> str:
    return os.path.realpath(folder / file)


def _seen_from(target: str, folder: Path) -> str:
    """A relative path, so that the two files can be moved together."""
    try:
        return Path(os.path.relpath(target, folder.resolve())).as_posix()
    except ValueError:  # on another drive
        return target


def examples() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_EXAMPLES.glob("*.toml"))}


def example_file(name: str = "three-segment") -> Path:
    """The path of an arm file that ships with softarm. A wrong name gives the list."""
    if name not in examples():
        raise InputError(f"there is no example '{name}'. {suggest(name, examples())}")
    return examples()[name]
