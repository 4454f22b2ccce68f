"""An arm as a hyperelastic solid. It answers the same static calls as the other models."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from continuum.arm.description import Arm
from continuum.errors import InputError, warn
from continuum.poses import Backbone, as_force, rotation_matrix
from fem.meshing.cad import mesh_cad
from fem.meshing.extrusion import FINENESS, mesh_arm
from fem.meshing.mesh import SolidMesh, check_resolution, surface_samples
from fem.results.contact import find_contact
from fem.solution import InstabilityError, Solution
from fem.solving.continuation import Reached, follow
from fem.solving.laws import Rubber, stretch_and_stress
from fem.solving.solid import Loads, Solid


def rubbers_of(arm: Arm) -> list[Rubber]:
    rubbers = []
    for segment in arm.chain:
        material, chambers, layer = segment.material, segment.chambers, segment.limiting_layer
        hoop = chambers.fibre_stiffness if chambers and chambers.fibres else 0.0
        lengthwise = layer.stiffness if layer else 0.0
        rubbers.append(Rubber(material.constants, material.density, hoop, lengthwise))
    return rubbers


def mesh_of(arm: Arm, resolution: str) -> SolidMesh:
    check_resolution(resolution)
    return mesh_cad(arm, resolution) if arm.cad else mesh_arm(arm, FINENESS[resolution])


class SolidModel:
    """Made by `fem.model`.

    Each solve starts from the last, so a sweep costs little more than its highest pressure. Under
    mpirun every rank makes the same calls, and gets the same results.
    """

    def __init__(self, arm: Arm, mesh: str = "default", tip_force: ArrayLike = (0, 0, 0)) -> None:
        force = as_force(tip_force)
        if arm.calibration:
            warn("FEM takes only the frames and the hoses from a calibration, not its factors.")
        self.arm, self.limits = arm, arm.limits
        self.mesh = mesh_of(arm, mesh)
        self._solid = Solid(self.mesh, rubbers_of(arm))
        self._rotation = rotation_matrix(arm.fit.rotation)
        self._force = self._rotation.T @ force + arm.payload * arm.gravity
        self._reached = Reached(self._solid.at_rest(), Loads(np.zeros(arm.channels)), 1.0)
        self._factorised = self._touched = False

    def solve(
        self, pressures: ArrayLike, progress: Callable[[float], None] | None = None
    ) -> Solution:
        """The stable equilibrium under (channels,) pressures [Pa].

        Raises InstabilityError, which holds the last stable solution, if there is none on the way.
        """
        wanted = np.asarray(pressures, dtype=float)
        if wanted.shape != self.limits.shape or not np.isfinite(wanted).all():
            raise InputError(f"the arm needs {len(self.limits)} finite pressures, not {wanted}.")
        if (np.abs(wanted / self.limits - 0.5) > 0.52).any():
            warn(f"the pressures {wanted / 1e3} kPa are outside the arm's limits.")
        end = Loads(wanted[np.argsort(self.arm.hoses)], self.arm.gravity, self._force)
        state, start = self._reached[:2]
        if not self._factorised:  # the first solve, or the last was interrupted
            self._solid.factorise(state, start)
        self._factorised = False
        self._reached = reached = follow(
            self._solid, state, start, end, progress or (lambda _: None)
        )
        # The solver's last tangent is an earlier iterate's, or a failed step's. The sensitivities
        # and the next solve need this state's own.
        self._solid.factorise(reached.state, reached.loads)
        self._factorised = True
        solution = self._describe()
        if not self._touched and len(places := find_contact(self.mesh, solution.positions)):
            self._touched = True
            where = ", ".join(f"{value * 1e3:.0f}" for value in places[0])
            warn(
                f"the arm passes through itself near ({where}) mm in the base frame. Self-contact "
                "is not modelled, so the real arm will differ from here on."
            )
        if reached.share < 1:
            raise InstabilityError(self._instability(solution, end), solution)
        return solution

    def tip(self, pressures: ArrayLike) -> np.ndarray:
        """The tracked marker: (..., channels) Pa -> (..., 3) m."""
        return np.apply_along_axis(lambda row: self.solve(row).tip, -1, np.asarray(pressures))

    def backbone(self, pressures: ArrayLike, arc_lengths: ArrayLike | None = None) -> Backbone:
        """Poses at distances [m] along the unpressurised arm, for (channels,) pressures [Pa]."""
        heights = None if arc_lengths is None else np.ravel(arc_lengths)
        if heights is not None and not all(0 <= h <= self.arm.length * 1.000001 for h in heights):
            raise InputError(f"arc lengths must be on the arm, from 0 to {self.arm.length:g} m.")
        return self._backbone(self.solve(pressures).positions, heights)

    def _backbone(self, positions: np.ndarray, heights: np.ndarray | None = None) -> Backbone:
        heights = np.linspace(0, self.mesh.length, 41) if heights is None else heights
        axis, rotations = self._solid.slices.poses(positions, np.append(heights, self.mesh.length))
        axis, rotations = axis @ self._rotation.T + self.arm.fit.origin, self._rotation @ rotations
        return Backbone(axis[:-1], rotations[:-1], axis[-1] + rotations[-1] @ self.arm.fit.marker)

    def _describe(self) -> Solution:
        solid, mesh, (state, loads) = self._solid, self.mesh, self._reached[:2]
        positions, hoses = solid.positions(state), self.arm.hoses
        constants = np.array([rubber.constants for rubber in solid.rubbers])[mesh.cell_segments]
        stretch, stress = stretch_and_stress(mesh.gradients(positions), constants)
        return Solution(
            pressures=loads.pressures[hoses],
            backbone=self._backbone(positions),
            jacobian=self._sensitivities(positions)[:, hoses],
            volumes=self._volumes(positions)[hoses],
            mesh=mesh,
            positions=positions,
            stretch=stretch,
            stress=stress,
        )

    def _sensitivities(self, positions: np.ndarray) -> np.ndarray:
        """(3, chambers) [m/Pa]: one back-substitution each, with the tangent stiffness."""
        solid, (state, loads) = self._solid, self._reached[:2]
        columns = []
        for pascal in np.eye(len(loads.pressures)):
            pushed = loads._replace(pressures=loads.pressures + pascal)
            motion = solid.motion(solid.response(state, loads, pushed))
            more, less = (self._backbone(positions + s * motion, np.zeros(0)).tip for s in (1, -1))
            columns.append((more - less) / 2)
        return np.reshape(columns, (-1, 3)).T

    def _volumes(self, positions: np.ndarray) -> np.ndarray:
        """(chambers,) [m^3], by the divergence theorem. A lid at z = 0 adds nothing."""
        mesh, state = self.mesh, self._reached.state
        points, normals = surface_samples(positions, mesh.walls)
        volumes = np.zeros(len(self.limits))
        np.add.at(volumes, mesh.wall_chambers, -(points * normals).sum((1, 2)) / 3)
        for index, plate in enumerate(mesh.plates):
            for lid in plate.lids:
                centre = self._solid.on_plate(state, index, lid.centre)
                volumes[lid.chamber] += lid.area * centre @ state.turns[index][:, 2] / 3
        return volumes

    def _instability(self, last: Solution, end: Loads) -> str:
        reached = self._reached
        pressures = ", ".join(f"{pressure / 1e3:.4g}" for pressure in last.pressures)
        swelling = last.volumes / self._volumes(self.mesh.points)[self.arm.hoses]
        growth = swelling.max(initial=1.0)
        if growth > 2:
            cause = (
                f"ballooning: chamber p{swelling.argmax() + 1} is at {growth:.1f} times its volume"
            )
        elif reached.bifurcated:
            cause = "buckling: the next equilibrium is unstable"
        else:
            cause = (
                "no equilibrium lies further on: the arm buckles or snaps, or a corner gives way"
            )
        now = reached.loads
        loaded = np.allclose([now.gravity, now.tip_force], [end.gravity, end.tip_force])
        partly = "" if loaded else ", under only part of the weight and tip load"
        return f"{cause}. The last stable pressures are {pressures or 'none'} kPa{partly}."
