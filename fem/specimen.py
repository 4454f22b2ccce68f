"""An arm file as a solid: its mesh, its rubber and its loads, with the calibration applied.

Each fitted number does here what it does in the rod, so that the two models describe one arm.
"""

import numpy as np
import scipy.optimize

from continuum.arm.actuators import Cavities, HelicalCavities, PneuNet
from continuum.arm.composite import section_properties
from continuum.arm.description import Arm
from continuum.arm.fitted import SegmentFit
from continuum.arm.materials import Material
from continuum.arm.segment import Segment
from fem.kinds import check_kinds
from fem.meshing.cad import mesh_cad
from fem.meshing.extrusion import FINENESS, mesh_arm
from fem.meshing.mesh import SolidMesh, check_resolution
from fem.solving.assembly import Rubber
from fem.solving.membranes import Winding
from fem.solving.solid import Loads

# A PneuNet's walls are one cell thick, and bend. The usual local bulk modulus would stiffen them.
_PNEUNET_LOCAL_BULK = 0.5
# A layer so many times stiffer than the rubber under a slot hardly stretches. On a stiffer one,
# Newton's method no longer finds where it is slack.
_INEXTENSIBLE = 110.0


def rubbers_of(arm: Arm) -> list[Rubber]:
    """As `SolidMesh.cell_rubbers` counts them. A segment's fit scales all that it is made of."""
    fits, own = arm.fit.segments, []
    for segment, fit, windings in zip(arm.chain, fits, _windings(arm), strict=True):
        layer = fit.stiffness * segment.limiting_layer.stiffness if segment.limiting_layer else 0.0
        taper = 1.0 if arm.cad else segment.taper
        rubber = _rubber(segment.solid, fit)._replace(windings=windings, layer=layer, taper=taper)
        if isinstance(segment.chambers, PneuNet) and not arm.cad:
            most = _INEXTENSIBLE * 3 * rubber.shear_modulus * segment.chambers.slot_floor
            rubber = rubber._replace(local_bulk=_PNEUNET_LOCAL_BULK, layer=min(layer, most))
        own.append(rubber)
    # Each further body has a material in every segment.
    others = []
    if arm.cad:
        others = [[body.material] for body in arm.cad.bodies]
    elif any(segment.spine for segment in arm.chain):
        others = [[s.spine.material if s.spine else s.solid for s in arm.chain]]
    return own + [
        _rubber(material, fit)._replace(layer=around.layer, taper=around.taper)
        for materials in others
        for material, fit, around in zip(materials, fits, own, strict=True)
    ]


def _rubber(material: Material, fit: SegmentFit) -> Rubber:
    c10, c20, c30, c01 = (fit.stiffness * constant for constant in material.constants)
    return Rubber((c10, c20, c30, c01), fit.mass * material.density)


def _windings(arm: Arm) -> list[tuple[Winding, ...]]:
    """For each segment, those of its chambers that have fibres."""
    found: list[tuple[Winding, ...]] = [()] * len(arm.chain)
    tables = [table for segment in arm.chain for table, _ in segment.each_chamber]
    for chamber, (table, place) in enumerate(zip(tables, arm.chamber_segments, strict=True)):
        if isinstance(table, Cavities) and table.fibres:
            stiffness = arm.fit.segments[place].stiffness * table.fibre_stiffness
            angles = table.fibre_angles if isinstance(table, HelicalCavities) else (0.0,)
            found[place] += (Winding(chamber, stiffness, angles, not table.sector),)
    return found


def mesh_of(arm: Arm, resolution: str) -> SolidMesh:
    """The mesh that a solve starts on."""
    check_resolution(resolution)
    check_kinds(arm)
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


def feeding_channels(arm: Arm) -> np.ndarray:
    """(chambers,): which of the rig's channels feeds each, counted from 0."""
    return np.argsort(arm.hoses)[arm.chamber_channels]


def chamber_shifts(arm: Arm) -> np.ndarray:
    """(chambers, 2): how far its channel's fitted lever and turn move each chamber's push [m]."""
    centres = np.concatenate([section_properties(segment).chamber_centres for segment in arm.chain])
    moves = np.array([fit.lever * np.exp(1j * fit.turn) - 1 for fit in arm.fit.channels])
    shifts = centres @ [1, 1j] * moves[feeding_channels(arm)]
    return np.column_stack([shifts.real, shifts.imag])


def _push_areas(arm: Arm) -> np.ndarray:
    """(chambers,): each one's lengthwise push for a pascal [m^2]. Helical fibres may reverse it."""
    from continuum.mechanics.actuation import effective_areas
    from continuum.mechanics.body import body_of

    return effective_areas(body_of(arm.uncalibrated()))


def _unit_moments(segment: Segment) -> np.ndarray:
    """(3, 2): a, b, c of two lengthwise stresses a x + b y + c: no force, and unit moments."""
    if segment.spine:  # which counts here by its area alone
        spine = segment.spine.model_copy(update={"material": segment.solid})
        segment = segment.model_copy(update={"spine": spine})
    section = section_properties(segment)
    return np.vstack([np.eye(2), -section.centroid]) @ np.linalg.inv(section.second_moment)


class Loading:
    """From the channels' pressures to the loads on the solid.

    A fitted lever or turn moves a chamber's push and leaves the section as drawn, whose stiffness
    was fitted with it. So the holes stay, and the moment that is gained acts all along.
    """

    def __init__(self, arm: Arm, tip_force: np.ndarray) -> None:
        """`tip_force` (3,) is in the base frame [N]."""
        self._arm, self._feeds = arm, feeding_channels(arm)
        self._force = tip_force + arm.payload * arm.gravity_vector
        self._strengths = np.array([channel.strength for channel in arm.fit.channels])
        # For each segment: the stress for a pascal in each chamber, and that of the rest bend.
        self._levers = np.zeros((len(arm.chain), 3, len(self._feeds)))
        self._prestress = np.zeros((len(arm.chain), 3))
        # A CAD body's segment is not its section, so fit_checks.py refuses these where they matter.
        if arm.cad or not arm.calibration:
            return
        moments = _push_areas(arm) * chamber_shifts(arm).T
        for place, (segment, fit) in enumerate(zip(arm.chain, arm.fit.segments, strict=True)):
            linear = _unit_moments(segment)
            self._levers[place] = linear @ (moments * (arm.chamber_segments == place))
            about_x, about_y = np.array(fit.rest_bend) / (fit.length * segment.length)
            young = fit.stiffness * segment.solid.young
            rigidity = young * section_properties(segment).transformed_moment
            self._prestress[place] = linear @ rigidity @ [-about_y, about_x]

    def loads(self, pressures: np.ndarray) -> Loads:
        """For (channels,) pressures [Pa]."""
        in_chambers = self._effective(pressures)[self._feeds]
        return Loads(
            in_chambers,
            self._arm.gravity_vector,
            self._force,
            active_stress=self._levers @ in_chambers,
            prestress=self._prestress,
        )

    def pressures(self, loads: Loads) -> np.ndarray:
        """The channels' pressures [Pa] that give the chambers' in `loads`."""
        effective = loads.pressures[np.unique(self._feeds, return_index=True)[1]]
        if not (self._arm.calibration and len(effective)):
            return effective
        found = scipy.optimize.root(lambda p: self._effective(p) - effective, effective).x
        return self._arm.bounds.clip(found)

    def _effective(self, pressures: np.ndarray) -> np.ndarray:
        """(channels,) [Pa]: after the pressure law, offsets, coupling, residual and strengths."""
        if not self._arm.calibration:  # and JAX need not be loaded
            return pressures
        import jax

        from continuum.models import drive_of

        with jax.enable_x64(True):
            effective = drive_of(self._arm).static_map(jax.numpy.asarray(pressures))
        return self._strengths * np.asarray(effective)
