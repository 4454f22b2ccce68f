"""An arm as a hyperelastic solid. It answers the same static calls as the other models."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from continuum.arm.description import Arm
from continuum.errors import ConvergenceError, InputError, warn
from continuum.poses import Backbone, as_force, rotation_matrix
from fem.fit_checks import check_answer, check_fit
from fem.meshing.mesh import surface_samples
from fem.solution import InstabilityError, Solution
from fem.solving.adaptivity import (
    ACCURACIES,
    COARSE_WARNING,
    TOLERANCE,
    Refined,
    first_tolerance,
    refined,
)
from fem.solving.assembly import stretch_and_stress
from fem.solving.continuation import Reached, follow
from fem.solving.mirror import solid_for
from fem.solving.solid import Loads, Solid, State
from fem.specimen import Loading, feeding_channels, heights_of, mesh_of, rubbers_of

_POSES = 41  # along the backbone, as the other models give
_BALLOONED = 2  # a chamber that has grown to so many times its volume is why a solve stopped


class SolidModel:
    """Made by `fem.model`.

    Each solve goes on from the last on the starting mesh, and refines that afresh. So an answer
    depends on its own loads alone. Under mpirun every rank makes the same calls, and gets the
    same results.
    """

    def __init__(self, arm: Arm, mesh: str = "default", tip_force: ArrayLike = (0, 0, 0)) -> None:
        self._force = as_force(tip_force)
        check_fit(arm)
        self.arm, self.limits, self.bounds = arm, arm.limits, arm.bounds
        self.mesh = mesh_of(arm, mesh)
        self.accuracy = ACCURACIES[mesh]
        if not self.accuracy:
            warn(COARSE_WARNING)
        self._rotation = rotation_matrix(arm.fit.rotation)
        self._loading = Loading(arm, self._rotation.T @ self._force)
        self._solid = solid_for(self.mesh, rubbers_of(arm), self._loading.loads(self.bounds.span))
        unloaded = Loads(np.zeros(len(arm.chamber_segments)))
        self._reached = Reached(self._solid.at_rest(), unloaded, 1.0)
        self._factorised = False

    @property
    def volumes_at_rest(self) -> np.ndarray:
        """(channels,): of all the chambers that each feeds, with no load [m^3]."""
        return self._volumes(self._solid, self._solid.at_rest())

    def solve(
        self, pressures: ArrayLike, progress: Callable[[float], None] | None = None
    ) -> Solution:
        """The stable equilibrium under (channels,) pressures [Pa].

        Raises InstabilityError, which holds the last sound solution, if the arm becomes unstable on
        the way, and ConvergenceError if the mesh's error stays too large.
        """
        return self._solved(pressures, progress or (lambda _: None))[0]

    def tip(self, pressures: ArrayLike) -> np.ndarray:
        """The tracked marker: (..., channels) Pa -> (..., 3) m."""
        return np.apply_along_axis(lambda row: self.solve(row).tip, -1, np.asarray(pressures))

    def backbone(self, pressures: ArrayLike, arc_lengths: ArrayLike | None = None) -> Backbone:
        """Poses at distances [m] along the unpressurised arm, for (channels,) pressures [Pa]."""
        if arc_lengths is None:
            return self.solve(pressures).backbone
        along = np.ravel(arc_lengths)
        if not all(0 <= distance <= self.arm.length * 1.000001 for distance in along):
            raise InputError(f"arc lengths must be on the arm, from 0 to {self.arm.length:g} m.")
        solution, solid = self._solved(pressures, lambda _: None)
        return self._backbone(solid, solution.positions, along)

    def _solved(
        self, pressures: ArrayLike, progress: Callable[[float], None]
    ) -> tuple[Solution, Solid]:
        wanted = np.asarray(pressures, dtype=float)
        if wanted.shape != self.limits.shape or not np.isfinite(wanted).all():
            raise InputError(f"the arm needs {len(self.limits)} finite pressures, not {wanted}.")
        if (np.abs(self.bounds.normalise(wanted) - 0.5) > 0.52).any():
            warn(f"the pressures {wanted / 1e3} kPa are outside the arm's limits.")
        end, first_part = self._loading.loads(wanted), 0.5 if self.accuracy else 1.0
        reached = self._follow(end, lambda share: progress(first_part * share))
        found = refined(self._solid, reached, self.accuracy, lambda done: progress((1 + done) / 2))
        reached, error = found.reached, found.error
        held = wanted if reached.load_factor == 1 else self._loading.pressures(reached.loads)
        solution = self._describe(found, held)
        if reached.load_factor < 1 or reached.contact is not None:
            raise InstabilityError(self._why_it_stopped(found, solution, end), solution)
        if error and not found.is_sound:
            raise ConvergenceError(
                f"the mesh has not converged: with {solution.unknowns:,} unknowns its error is "
                f"still about {error.relative:.1%} of the tip's motion, and {TOLERANCE:.0%} is "
                "allowed. Round the body's sharp inner corners, or stay further from ballooning. "
                "--mesh coarse gives a rough answer, with no estimate."
            )
        if error or not self.arm.surrogate:  # beside a surrogate, a coarse mesh is the one at fault
            check_answer(self.arm, wanted, self._force, solution.tip)
        return solution, found.solid

    def _follow(self, end: Loads, progress: Callable[[float], None]) -> Reached:
        """On the starting mesh."""
        state, start = self._reached[:2]
        if not self._factorised:  # the first solve, or the last was interrupted
            self._solid.factorise(state, start)
        self._factorised = False
        tolerance = first_tolerance(self.mesh, self.accuracy)
        self._reached = follow(self._solid, state, start, end, progress, last_tolerance=tolerance)
        # The solver's last tangent is an earlier iterate's, or a failed step's. The sensitivities
        # and the next solve need this state's own.
        self._solid.factorise(*self._reached[:2])
        self._factorised = True
        return self._reached

    def _backbone(self, solid: Solid, positions: np.ndarray, arc_lengths: np.ndarray) -> Backbone:
        heights = np.append(heights_of(self.arm, arc_lengths), self.mesh.length)
        axis, rotations = solid.sections.poses(positions, heights)
        axis, rotations = axis @ self._rotation.T + self.arm.fit.origin, self._rotation @ rotations
        return Backbone(axis[:-1], rotations[:-1], axis[-1] + rotations[-1] @ self.arm.fit.marker)

    def _describe(self, found: Refined, pressures: np.ndarray) -> Solution:
        solid, mesh, state = found.solid, found.solid.mesh, found.reached.state
        positions = solid.positions(state)
        constants = np.array([rubber.constants for rubber in solid.rubbers])[mesh.cell_rubbers]
        stretch, stress = stretch_and_stress(mesh.gradients(positions), constants)
        return Solution(
            pressures=pressures,
            backbone=self._backbone(solid, positions, np.linspace(0, self.arm.length, _POSES)),
            jacobian=self._sensitivities(solid, state, pressures),
            volumes=self._volumes(solid, state),
            mesh=mesh,
            positions=positions,
            stretch=stretch,
            stress=stress,
            unknowns=solid.size,
            mesh_error=found.error,
            penetration=solid.contact.penetration(positions) if state.contacts else 0.0,
        )

    def _sensitivities(self, solid: Solid, state: State, pressures: np.ndarray) -> np.ndarray:
        """(3, channels) [m/Pa]: one back-substitution each, with the tangent stiffness."""
        positions, loads, columns = solid.positions(state), self._loading.loads(pressures), []
        for pascal in np.eye(len(pressures)):
            pushed = self._loading.loads(pressures + pascal)
            motion = solid.motion(solid.response(state, loads, pushed))
            more = self._backbone(solid, positions + motion, np.zeros(0)).tip
            less = self._backbone(solid, positions - motion, np.zeros(0)).tip
            columns.append((more - less) / 2)
        return np.reshape(columns, (-1, 3)).T

    def _volumes(self, solid: Solid, state: State) -> np.ndarray:
        """(channels,) [m^3], by the divergence theorem. A lid at z = 0 adds nothing."""
        mesh = solid.mesh
        points, normals = surface_samples(solid.positions(state), mesh.walls)
        volumes = np.zeros(len(self.arm.chamber_segments))
        np.add.at(volumes, mesh.wall_chambers, -(points * normals).sum((1, 2)) / 3)
        for index, plate in enumerate(mesh.plates):
            for lid in plate.lids:
                centre = solid.on_plate(state, index, lid.centre)
                volumes[lid.chamber] += lid.area * centre @ state.rotations[index][:, 2] / 3
        return np.bincount(feeding_channels(self.arm), volumes, self.arm.channels)

    def _why_it_stopped(self, found: Refined, last: Solution, end: Loads) -> str:
        reached = found.reached
        pressures = ", ".join(f"{pressure / 1e3:.4g}" for pressure in last.pressures)
        swelling = last.volumes / self._volumes(found.solid, found.solid.at_rest())
        growth = swelling.max(initial=1.0)
        if reached.contact is not None:
            where = ", ".join(f"{round(value * 1e3)}" for value in reached.contact)
            cause = (
                f"self-contact: walls cut through each other near ({where}) mm in the base frame, "
                "at an edge too sharp for this mesh"
            )
        elif growth > _BALLOONED:
            chamber = swelling.argmax() + 1
            cause = f"ballooning: chamber p{chamber} is at {growth:.1f} times its volume"
        elif (last.pressures < 0).any():
            channel = np.where(last.pressures < 0, swelling, np.inf).argmin()
            cause = (
                f"collapse: a wall or the arm buckles under vacuum, with chamber p{channel + 1} at "
                f"{swelling[channel]:.0%} of its volume"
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
