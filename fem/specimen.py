"""An arm file as a solid: its mesh, its rubber and its loads, with the calibration applied.

Each fitted number does here what it does in the rod, so that the two models describe one arm.
"""

import numpy as np
import scipy.optimize

from continuum.arm.composite import section_properties
from continuum.arm.description import Arm
from fem.meshing.cad import mesh_cad
from fem.meshing.extrusion import FINENESS, mesh_arm
from fem.meshing.mesh import SolidMesh, check_resolution
from fem.solving.assembly import Rubber
from fem.solving.solid import Loads


def rubbers_of(arm: Arm) -> list[Rubber]:
    """For each segment. The fitted stiffness scales the fibres and the layer with the rubber."""
    rubbers = []
    for segment, fit in zip(arm.chain, arm.fit.segments, strict=True):
        material, chambers, layer = segment.solid, segment.cavities, segment.limiting_layer
        hoop = chambers.fibre_stiffness if chambers and chambers.fibres else 0.0
        lengthwise = layer.stiffness if layer else 0.0
        c10, c20, c30, c01 = (fit.stiffness * constant for constant in material.constants)
        membranes = fit.stiffness * hoop, fit.stiffness * lengthwise
        density, rings = fit.mass * material.density, not (chambers and chambers.sector)
        rubbers.append(Rubber((c10, c20, c30, c01), density, *membranes, rings))
    return rubbers


def mesh_of(arm: Arm, resolution: str) -> SolidMesh:
    """The mesh that a solve starts on."""
    check_resolution(resolution)
    if arm.cad:
        return mesh_cad(arm, resolution)
    return mesh_arm(as_measured(arm), FINENESS[resolution])


def as_measured(arm: Arm) -> Arm:
    """With the fitted lengths, and caps of the fitted mass. A CAD body keeps its own length."""
    if arm.cad:
        return arm
    segments = []
    for segment, fit in zip(arm.chain, arm.fit.segments, strict=True):
        cap = segment.cap.model_copy(update={"mass": fit.mass * segment.cap.mass})
        changes = {"repeat": 1, "length": fit.length * segment.length, "cap": cap}
        segments.append(segment.model_copy(update=changes))
    return arm.model_copy(update={"segments": tuple(segments)})


def heights_of(arm: Arm, arc_lengths: np.ndarray) -> np.ndarray:
    """Distances along the arm file's arm [m], as heights on the mesh [m]."""
    written, measured = (
        np.cumsum([0.0, *(piece for s in each.chain for piece in (s.length, s.cap.length))])
        for each in (arm, as_measured(arm))
    )
    return np.interp(arc_lengths, written, measured)


def chamber_shifts(arm: Arm) -> np.ndarray:
    """(channels, 2): how far the fitted lever and turn move each channel's push [m]."""
    centres = np.concatenate([section_properties(segment).chamber_centres for segment in arm.chain])
    moves = np.array([fit.lever * np.exp(1j * fit.turn) - 1 for fit in arm.fit.channels])
    shifts = centres[arm.hoses] @ [1, 1j] * moves
    return np.column_stack([shifts.real, shifts.imag])


class Loading:
    """From the channels' pressures to the loads on the solid.

    A fitted lever or turn moves a chamber's push and leaves the section as drawn, whose stiffness
    was fitted with it. So the holes stay, and the moment that is gained acts all along.
    """

    def __init__(self, arm: Arm, tip_force: np.ndarray) -> None:
        """`tip_force` (3,) is in the base frame [N]."""
        self._arm, self._order = arm, np.argsort(arm.hoses)
        self._force = tip_force + arm.payload * arm.gravity_vector
        self._strengths = np.array([channel.strength for channel in arm.fit.channels])
        # For each segment: the stress for a pascal in each channel, and that of the rest bend.
        self._levers = np.zeros((len(arm.chain), 3, arm.channels))
        self._prestress = np.zeros((len(arm.chain), 3))
        # A CAD body's segment is not its section, so fit_checks.py refuses these where they matter.
        if arm.cad:
            return
        areas = np.concatenate([section_properties(segment).chamber_areas for segment in arm.chain])
        moments = areas[arm.hoses, None] * chamber_shifts(arm)
        homes = arm.chamber_segments[arm.hoses]
        for place, (segment, fit) in enumerate(zip(arm.chain, arm.fit.segments, strict=True)):
            section = section_properties(segment)
            # From the first moment of a lengthwise stress, to a stress a x + b y + c of no force.
            inverse = np.linalg.inv(section.second_moment)
            linear = np.vstack([np.eye(2), -section.centroid]) @ inverse
            self._levers[place] = linear @ (moments.T * (homes == place))
            about_x, about_y = np.array(fit.rest_bend) / (fit.length * segment.length)
            young = fit.stiffness * segment.solid.young
            curvature = [-about_y, about_x]
            self._prestress[place] = young * linear @ section.transformed_moment @ curvature

    def loads(self, pressures: np.ndarray) -> Loads:
        """For (channels,) pressures [Pa]."""
        effective = self._effective(pressures)
        return Loads(
            effective[self._order],
            self._arm.gravity_vector,
            self._force,
            active_stress=self._levers @ effective,
            prestress=self._prestress,
        )

    def pressures(self, loads: Loads) -> np.ndarray:
        """The channels' pressures [Pa] that give the chambers' in `loads`."""
        effective = loads.pressures[self._arm.hoses]
        if not (self._arm.calibration and len(effective)):
            return effective
        return scipy.optimize.root(lambda p: self._effective(p) - effective, effective).x.clip(
            min=0
        )

    def _effective(self, pressures: np.ndarray) -> np.ndarray:
        """(channels,) [Pa]: after the pressure law, offsets, coupling, residual and strengths."""
        if not self._arm.calibration:  # and JAX need not be loaded
            return pressures
        import jax

        from continuum.models import drive_of

        with jax.enable_x64(True):
            effective = drive_of(self._arm).static_map(jax.numpy.asarray(pressures))
        return self._strengths * np.asarray(effective)
