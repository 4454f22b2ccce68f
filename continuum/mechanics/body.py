"""The arm's physical numbers as a pytree, so that every model can be differentiated in them."""

import dataclasses
from collections.abc import Sequence
from operator import attrgetter
from types import ModuleType
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from continuum.arm.actuators import Actuator, Piston
from continuum.arm.actuators.adjustments import ADJUSTMENTS
from continuum.arm.composite import SectionProperties, section_properties
from continuum.arm.description import Arm
from continuum.arm.segment import mean_area_factor
from continuum.rotations import compose, rotate

_LUMPS = 8  # masses for each segment, in the estimate of the fundamental frequency


class Frame(NamedTuple):
    """A point x of the base frame lies at `rotation` x + `origin` in the world frame."""

    rotation: Array  # (3, 3)
    origin: Array  # (3,) [m]
    marker: Array  # (3,) from the tip, in the tip's own frame [m]

    def to_world(self, positions: Array, rotations: Array) -> tuple[Array, Array]:
        """Positions (..., 3) [m] and rotations (..., 3, 3), from the base frame."""
        return rotate(self.rotation, positions) + self.origin, compose(self.rotation, rotations)

    def marker_on(self, position: Array, rotation: Array) -> Array:
        """(3,) in the world frame, for the tip's pose in the base frame."""
        return rotate(self.rotation, position + rotate(rotation, self.marker)) + self.origin


class FundamentalMode(NamedTuple):
    """Two parts that add up to the square of the lowest natural frequency [rad^2/s^2]."""

    elastic: float
    gravity: float  # as of a pendulum. Negative for an upright arm


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class ActuatorGroup:
    """The k chambers of an arm that have one kind of actuator."""

    actuator: Actuator  # each of its numbers is (k,)
    young: Array  # (k,): the segment's modulus, for which those numbers hold [Pa]
    chambers: tuple[int, ...] = dataclasses.field(metadata={"static": True})  # their indices
    segments: tuple[int, ...] = dataclasses.field(metadata={"static": True})  # that hold them


class Body(NamedTuple):
    """S is the number of segments, K of chambers and C of channels.

    Vectors are in the base frame. Sections and chambers are as at their segment's base.
    """

    length: Array  # (S,) [m]
    length_factor: Array  # (S,): the calibration's, which `length` includes
    taper: Array  # (S,): the section's size at the tip over that at the base
    young: Array  # (S,) [Pa]
    density: Array  # (S,) [kg/m^3]
    retardation: Array  # (S,): the Kelvin-Voigt time constant, viscosity over modulus [s]
    # As in SectionProperties.
    area: Array  # (S,) [m^2]
    centroid: Array  # (S, 2) [m]
    second_moment: Array  # (S, 2, 2) [m^4]
    transformed_area: Array  # (S,) [m^2]
    neutral_axis: Array  # (S, 2) [m]
    transformed_moment: Array  # (S, 2, 2) [m^4]
    linear_share: Array  # (S,)
    shear_area: Array  # (S,) [m^2]
    torsion_constant: Array  # (S,) [m^4]
    cap_length: Array  # (S,) [m]
    cap_mass: Array  # (S,) [kg]
    rest_strain: Array  # (S, 6): with no pressure and no load, as elasticity.py orders it
    hoses: Array  # (K, C): 1 where the channel feeds the chamber
    chamber_segment: Array  # (K, S): 1 where the chamber is in the segment
    chamber_slot: Array  # (K, most chambers in a segment): 1 at the chamber's place in its own
    chamber_area: Array  # (K,) at rest [m^2]
    chamber_centre: Array  # (K, 2) [m]
    payload: Array  # () [kg]
    force_point: Array  # (3,): where that and a tip force act, from the tip in its own frame [m]
    gravity: Array  # (3,) [m/s^2]
    actuators: tuple[ActuatorGroup, ...]  # of the chambers that are no pistons

    @property
    def pieces(self) -> tuple[Any, ...]:
        """The length of each soft part and then of its cap, as an arm file would give it [m]."""
        soft = self.length / self.length_factor
        return tuple(length for pair in zip(soft, self.cap_length, strict=True) for length in pair)

    @property
    def has_only_pistons(self) -> bool:
        """Whether the chambers' push is independent of the strain."""
        return not self.actuators

    @property
    def soft_mass(self) -> Array:
        """(S,) [kg]."""
        return self.density * self.area * self.length * mean_area_factor(self.taper)

    def scale(self, segment: np.ndarray, fraction: Any) -> Array:
        """The section's size at these fractions of these segments, over that at their bases."""
        return 1 + (self.taper[segment] - 1) * fraction

    def thrusts(self, pressures: Any) -> Array:
        """(K,): each chamber's pressure times its area [N], for (C,) pressures [Pa]."""
        return (self.hoses * pressures).sum(1) * self.chamber_area

    def with_hoses(self, hoses: np.ndarray) -> "Body":
        """The same arm, with channel i feeding what channel `hoses[i]` feeds now."""
        return self._replace(hoses=self.hoses[:, hoses])

    @property
    def spring_length(self) -> Array:
        """(K,): a lengthwise spring's E A at the base, over its stiffness, in each chamber [m]."""
        return self.chamber_segment @ (self.length / self.length_factor / self.taper)

    def adjusted(self, key: str, values: Any, xp: ModuleType) -> "Body":
        """With its actuators changed by calibration's (C,) `values` of a key of ADJUSTMENTS."""
        (kind, adjust), groups = ADJUSTMENTS[key], list(self.actuators)
        for place, group in enumerate(groups):
            if type(group.actuator) is kind:
                rows = np.array(group.chambers)
                changes = self.hoses[rows] @ values, self.spring_length[rows]
                actuator = adjust(group.actuator, *changes, xp)
                groups[place] = dataclasses.replace(group, actuator=actuator)
        return self._replace(actuators=tuple(groups))

    def bending_stiffness(self) -> np.ndarray:
        """(S,): E I about the weaker axis [N m^2]. Not for use under jit."""
        return np.asarray(self.young) * np.linalg.eigvalsh(self.transformed_moment)[:, 0]

    def fundamental_mode(self) -> FundamentalMode:
        """Of the straight arm, by Dunkerley's formula on lumped masses. Not for use under jit.

        1 / omega^2 is the sum of each mass times the flexibility at its place (University of
        Alberta, Vibrations and Sound). The flexibility is that of a beam in bending and shear.
        """
        piece = np.repeat(self.length / _LUMPS, _LUMPS)
        caps_before = np.repeat(np.cumsum(self.cap_length) - self.cap_length, _LUMPS)
        along = np.cumsum(piece) - piece / 2 + caps_before
        ends = np.cumsum(self.length + self.cap_length)
        places = np.concatenate([along, ends - self.cap_length / 2, ends[-1:]])
        segment, lump = np.divmod(np.arange(len(piece)), _LUMPS)
        scale = self.scale(segment, (lump + 0.5) / _LUMPS)
        line_density = (self.density * self.area)[segment] * scale**2
        masses = np.concatenate([line_density * piece, self.cap_mass, [self.payload]])

        levers = np.maximum(places[:, None] - along, 0)
        flexibility = levers**2 @ (piece / (self.bending_stiffness()[segment] * scale**4))
        flexibility += (levers > 0) @ (
            piece / ((self.young * self.shear_area / 3)[segment] * scale**2)
        )
        pendulum = self.gravity[2] * (masses @ places) / (masses @ places**2)
        return FundamentalMode(float(1 / (masses @ flexibility)), float(pendulum))


def body_of(arm: Arm, xp: ModuleType = np) -> Body:
    """The arm with its calibration. `xp` is numpy, or jax.numpy where JAX traces its numbers."""
    chain, fit, homes = arm.chain, arm.fit, arm.chamber_segments
    sections = [each for s in arm.segments for each in [section_properties(s, xp)] * s.repeat]
    slots = np.arange(len(homes)) - np.searchsorted(homes, homes)
    channels = np.argsort(arm.hoses)[arm.chamber_channels]  # the rig's, for each chamber
    chamber_fits = [fit.channels[channel] for channel in channels]

    def column(rows: Sequence[Any], name: str) -> Any:
        return xp.array([attrgetter(name)(row) for row in rows], dtype=float)

    young = column(chain, "solid.young")
    length = column(chain, "length") * column(fit.segments, "length")
    rest_bend = column(chain, "rest_bend") + column(fit.segments, "rest_bend")
    areas = xp.concatenate([section.chamber_areas for section in sections])
    centres = xp.concatenate([section.chamber_centres for section in sections])
    # As complex numbers, so that a lever and a turn are one factor.
    shift = column(chamber_fits, "lever") * xp.exp(1j * column(chamber_fits, "turn"))
    centres = centres @ np.array([1, 1j]) * shift
    shared = (set(Body._fields) & set(SectionProperties._fields)) - {"actuators"}
    body = Body(
        length=length,
        length_factor=column(fit.segments, "length"),
        taper=column(chain, "taper"),
        young=young * column(fit.segments, "stiffness"),
        density=column(chain, "solid.density") * column(fit.segments, "mass"),
        retardation=column(chain, "solid.retardation") * fit.damping,
        **{name: column(sections, name) for name in shared},
        cap_length=column(chain, "cap.length"),
        cap_mass=column(chain, "cap.mass") * column(fit.segments, "mass"),
        rest_strain=xp.pad(rest_bend / length[:, None], ((0, 0), (0, 4))),
        hoses=xp.eye(arm.channels)[channels],
        chamber_segment=xp.eye(len(chain))[homes],
        chamber_slot=xp.eye(max(s.chamber_count for s in chain))[slots],
        chamber_area=areas * column(chamber_fits, "strength"),
        chamber_centre=xp.column_stack([centres.real, centres.imag]),
        payload=xp.array(arm.payload, dtype=float),
        force_point=xp.array(fit.force_point, dtype=float),
        gravity=arm.gravity_in(xp),
        actuators=_grouped([a for each in sections for a in each.actuators], young, homes, xp),
    )
    if not arm.calibration:
        return body
    for key in ADJUSTMENTS:
        body = body.adjusted(key, column(fit.channels, key), xp)
    return body._replace(
        transformed_area=body.transformed_area * column(fit.segments, "stretching"),
        torsion_constant=body.torsion_constant * column(fit.segments, "twisting"),
    )


def _grouped(
    actuators: list[Actuator], young: Any, homes: np.ndarray, xp: ModuleType
) -> tuple[ActuatorGroup, ...]:
    """By kind, so that the code to compile does not grow with the number of chambers."""
    kinds: dict[type, list[int]] = {}
    for index, actuator in enumerate(actuators):
        kinds.setdefault(type(actuator), []).append(index)
    kinds.pop(Piston, None)

    def stack(*numbers: Any) -> Any:
        return xp.array(numbers, dtype=float)

    return tuple(
        ActuatorGroup(
            jax.tree.map(stack, *(actuators[index] for index in chambers)),
            young[homes[chambers]],
            tuple(chambers),
            tuple(homes[chambers].tolist()),
        )
        for chambers in kinds.values()
    )
