"""The whole solid: the rubber, with its held nodes removed and its rigid plates condensed.

A plate's nodes follow its six motions exactly, so there is no penalty to tune. With T the map from
the free motions to the rubber's unknowns, the tangent is T'KT plus each plate's geometric
stiffness. Stability is read from the signs of its pivots (Sylvester's law of inertia).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse
from mpi4py import MPI
from scipy.spatial.transform import Rotation

from fem.meshing.mesh import TETRAHEDRON_EDGES, SolidMesh
from fem.solving.assembly import Assembly, Energy, Rubber
from fem.solving.contact import Contact, Contacts
from fem.solving.cross_sections import CrossSections
from fem.solving.factorisation import Factorisation, Tangent


class Loads(NamedTuple):
    """In the base frame."""

    pressures: np.ndarray  # (chambers,) [Pa]
    gravity: np.ndarray = np.zeros(3)  # [m/s^2]
    tip_force: np.ndarray = np.zeros(3)  # with the payload's weight [N]
    # Where that force acts away from the tip, its outer product with the lever, which is fixed to
    # the last plate [N m]. In this form the residual stays linear in the loads.
    leverage: np.ndarray = np.zeros((3, 3))
    # For each segment, a, b and c of a lengthwise stress a x + b y + c [Pa], which bends it. The
    # first is a steady push. The second is a bend at rest, so it softens as stretched rubber does.
    active_stress: np.ndarray = np.zeros((1, 3))
    prestress: np.ndarray = np.zeros((1, 3))

    def toward(self, other: "Loads", share: float) -> "Loads":
        """The loads at this share of the way to `other`."""
        return Loads._make(a + share * (b - a) for a, b in zip(self, other, strict=True))


class State(NamedTuple):
    """A configuration of the solid, with the last step, from which the fibres' tangent is made."""

    unknowns: np.ndarray  # the rubber's displacements [m] and pressures [Pa]
    translations: np.ndarray  # (plates, 3): of each plate's centre [m]
    rotations: np.ndarray  # (plates, 3, 3)
    before: np.ndarray  # the unknowns before the last step
    step: np.ndarray  # that step, as it was solved for
    contacts: Contacts | None = None  # None while no walls are near each other
    slack: np.ndarray | None = None  # the fibres that the step left slack. None: as they now are


def _skew(vectors: np.ndarray) -> np.ndarray:
    return np.cross(np.eye(3), vectors[..., None, :])


def _geometric_stiffness(arms: np.ndarray, pulls: np.ndarray, followers: int) -> np.ndarray:
    """(6, 6): how a plate's net force and moment change as it spins, under (n, 3) `pulls` [N].

    The `arms` (n, 3) [m] rotate with the plate, and so do the last `followers` of the pulls.
    """
    fixed = len(arms) - followers
    moments = arms[:fixed].T @ pulls[:fixed]
    block = np.zeros((6, 6))
    block[3:, 3:] = moments - np.trace(moments) * np.eye(3)
    block[3:, 3:] -= _skew(np.cross(arms[fixed:], pulls[fixed:]).sum(0))
    block[:3, 3:] = -_skew(pulls[fixed:].sum(0))
    return block


class Solid:
    """Its free motions are the rubber's free unknowns, then each plate's translation and spin."""

    _assembly_kind: type[Assembly] = Assembly

    def __init__(
        self,
        mesh: SolidMesh,
        rubbers: Sequence[Rubber],
        energy: Energy | None = None,
        comm: MPI.Intracomm = MPI.COMM_WORLD,
    ) -> None:
        mesh.check()
        self.mesh, self.rubbers, self.sections, self.comm = mesh, rubbers, CrossSections(mesh), comm
        self._assembly = self._assembly_kind(mesh, rubbers, energy, comm)
        self._nodes, size = self._assembly.node_unknowns, self._assembly.size
        self._pressure_count = size - self._nodes.size
        bound = [self._nodes[mesh.held], *(self._nodes[p.nodes].ravel() for p in mesh.plates)]
        self._free = np.setdiff1d(np.arange(size), np.concatenate(bound))
        self.size = len(self._free) + 6 * len(mesh.plates)
        self._centres = [mesh.points[plate.nodes].mean(0) for plate in mesh.plates]
        self._factorisation = Factorisation(comm)
        self.contact = Contact(
            mesh, np.array([r.shear_modulus for r in rubbers])[mesh.cell_rubbers]
        )
        # Until its walls first meet, only equilibria are searched for contact, and not every step.
        self.has_touched = False
        # The next solid of a refinement and the prolongation to it, if they suit any load.
        self.finer: tuple[Solid, scipy.sparse.csr_array] | None = None
        # Where a refinement last left it, with its tangent still factorised.
        self.last: tuple[State, Loads] | None = None

    def at_rest(self) -> State:
        """The undeformed state."""
        count = len(self.mesh.plates)
        rotations = np.tile(np.eye(3), (count, 1, 1))
        zero = np.zeros(self._assembly.size)
        return State(zero, np.zeros((count, 3)), rotations, zero, zero)

    def positions(self, state: State) -> np.ndarray:
        """(nodes, 3), in the base frame [m]."""
        return self.mesh.points + state.unknowns[self._nodes]

    def nodal(self, state: State) -> np.ndarray:
        """(nodes, 3 + bodies): displacements [m], and each body's hydrostatic pressure [Pa]."""
        cells, corners = self.mesh.cells, self._assembly.corner_unknowns
        pressure = np.where(corners >= 0, state.unknowns[corners], 0.0)
        pressure[cells[:, 4:]] = pressure[cells[:, TETRAHEDRON_EDGES]].mean(2)
        return np.column_stack([state.unknowns[self._nodes], pressure])

    def state_from(self, nodal: np.ndarray, rotations: np.ndarray) -> State:
        """The inverse of `nodal`, given the plates' rotations (plates, 3, 3)."""
        unknowns, corners = np.zeros(self._assembly.size), self._assembly.corner_unknowns
        unknowns[self._nodes] = nodal[:, :3] * ~self.mesh.held
        unknowns[corners[corners >= 0]] = nodal[:, 3:][corners >= 0]
        translations = np.reshape(
            [nodal[plate.nodes, :3].mean(0) for plate in self.mesh.plates], (-1, 3)
        )
        return State(unknowns, translations, rotations, unknowns, np.zeros_like(unknowns))

    def with_contacts(self, state: State) -> State:
        """The same configuration, searched afresh for walls that press on each other."""
        contacts = self.contact.find(self.positions(state))
        self.has_touched |= bool(contacts and contacts.pressed.any())
        return state._replace(contacts=contacts) if self.has_touched else state

    def on_plate(self, state: State, index: int, points: np.ndarray) -> np.ndarray:
        """Where points [m] that are fixed to a plate have gone."""
        centre = self._centres[index]
        return centre + state.translations[index] + (points - centre) @ state.rotations[index].T

    def residual(self, state: State, loads: Loads) -> np.ndarray:
        """(size,): the out-of-balance forces on the free motions, which are zero in equilibrium."""
        forces = self._forces(state, loads)
        wrenches = []
        for index in range(len(self.mesh.plates)):
            arms, pulls, _ = self._plate_forces(state, loads, forces, index)
            wrenches += [pulls.sum(0), np.cross(arms, pulls).sum(0)]
        return np.concatenate([forces[self._free], *wrenches])

    def _forces(self, state: State, loads: Loads) -> np.ndarray:
        on_rubber = loads.pressures, loads.gravity, loads.active_stress, loads.prestress
        self._assembly.load(state.unknowns, state.slack, *on_rubber)
        forces = self._assembly.residual()
        if state.contacts:
            forces[self._nodes] += self.contact.forces(state.contacts, loads.pressures)
        if not self.mesh.plates:  # the last cross-section shares the tip's load
            forces[self._nodes] -= np.outer(self.sections.weights[[-1]].toarray(), loads.tip_force)
        return forces

    def _plate_forces(
        self, state: State, loads: Loads, forces: np.ndarray, index: int
    ) -> tuple[np.ndarray, np.ndarray, int]:
        """Lever arms [m] and unbalanced forces [N] on a plate, and how many are follower loads."""
        plate, last = self.mesh.plates[index], index == len(self.mesh.plates) - 1
        places = [self.mesh.points[plate.nodes], plate.centre, [0, 0, self.mesh.length]]
        elastic = forces[self._nodes[plate.nodes]]
        pulls = [elastic, -plate.mass * loads.gravity, -loads.tip_force * last]
        if last:  # as three couples, each on a lever of 1 m
            places += [np.eye(3), np.zeros(3)]
            pulls += [-loads.leverage.T, loads.leverage.sum(1)]
        for lid in plate.lids:
            places.append(lid.centre)
            pulls.append(-loads.pressures[lid.chamber] * lid.area * state.rotations[index][:, 2])
        arms = (np.vstack(places) - self._centres[index]) @ state.rotations[index].T
        return arms, np.vstack(pulls), len(plate.lids)

    def _expansion(self, state: State) -> scipy.sparse.csr_array:
        """From free motions to the rubber's unknowns. Its pattern never changes."""
        count = len(self._free)
        rows, columns, values = [self._free], [np.arange(count)], [np.ones(count)]
        for index, plate in enumerate(self.mesh.plates):
            arms = (self.mesh.points[plate.nodes] - self._centres[index]) @ state.rotations[index].T
            blocks = np.concatenate([np.tile(np.eye(3), (len(arms), 1, 1)), -_skew(arms)], axis=2)
            rows.append(np.repeat(self._nodes[plate.nodes], 6))
            columns.append(np.tile(count + 6 * index + np.arange(6), 3 * len(arms)))
            values.append(blocks.ravel())
        places = np.concatenate(rows), np.concatenate(columns)
        shape = self._assembly.size, self.size
        return scipy.sparse.csr_array((np.concatenate(values), places), shape)

    def factorise(self, state: State, loads: Loads, *, symmetric: bool = True) -> bool:
        """Factorise the tangent for `solve`. Returns whether the state is stable, if `symmetric`.

        Pressure in a closed chamber has a potential, so the tangent is symmetric in equilibrium.
        Elsewhere an unbalanced moment on a plate makes it unsymmetric. `symmetric` reads only one
        triangle, which is inexact there on purpose: it is cheaper, and gives the pivots' signs.
        """
        forces, self._expand = self._forces(state, loads), self._expansion(state)
        plates = [
            _geometric_stiffness(*self._plate_forces(state, loads, forces, index))
            for index in range(len(self.mesh.plates))
        ]
        rubber = self._assembly.tangent(state.before, state.step)
        self._tangent = Tangent(rubber, self._expand, np.array(plates))
        if state.contacts and state.contacts.pressed.any():
            self._tangent = self._with_contact(state, loads)
        pivots = self._factorisation.factorise(self._tangent, symmetric=symmetric)
        # Each pressure unknown brings one negative pivot. One more is a way to lose energy.
        return pivots == self._pressure_count

    def is_stable_sideways(self) -> bool:
        """Whether it is stable in any motions that `factorise` left out. Here there are none."""
        return True

    def _with_contact(self, state: State, loads: Loads) -> Tangent:
        contacts, moves = state.contacts, self._expand[self._nodes.ravel()]
        assert contacts

        def room() -> scipy.sparse.csr_array:
            entries = moves.tocoo()
            places, shape = (entries.row // 3, entries.col), (len(self._nodes), self.size)
            reaches = scipy.sparse.csr_array((np.ones(moves.nnz), places), shape)
            return reaches.T.tocsr() @ self.contact.couplings(contacts) @ reaches

        stiffness = self.contact.stiffness(contacts, loads.pressures, self.positions(state))
        return self._tangent._replace(contact=moves.T.tocsr() @ stiffness @ moves, room=room)

    def solve(self, right_side: np.ndarray) -> np.ndarray:
        """(size,): the tangent's inverse times a (size,) vector, with the last factorisation."""
        return self._factorisation.solve(right_side)

    def response(self, state: State, loads: Loads, changed: Loads) -> np.ndarray:
        """The step that a change of loads brings, to first order, with the last factorisation."""
        return self.solve(self.residual(state, loads) - self.residual(state, changed))

    def motion(self, step: np.ndarray) -> np.ndarray:
        """(nodes, 3): a step in the free motions as the nodes' displacements [m]."""
        return (self._expand @ step)[self._nodes]

    def moved(self, state: State, step: np.ndarray, *, curved: bool = True) -> State:
        """The state after a (size,) step. If `curved`, cross-sections rotate rigidly in it."""
        change, here = self._expansion(state) @ step, self.positions(state)
        curve = 0 * here
        if curved:
            curve = self.sections.rotation_correction(here, change[self._nodes]) * ~self.mesh.held
        unknowns = state.unknowns + change
        unknowns[self._nodes] += curve
        rigid = step[len(self._free) :].reshape(-1, 2, 3)
        translations, rotations = state.translations + rigid[:, 0], state.rotations.copy()
        slack = self._assembly.slack(state.unknowns, change)
        after = State(unknowns, translations, rotations, state.unknowns, change, slack=slack)
        for index, plate in enumerate(self.mesh.plates):
            translations[index] += curve[plate.nodes].mean(0)
            rotations[index] = Rotation.from_rotvec(rigid[index, 1]).as_matrix() @ rotations[index]
            rest = self.mesh.points[plate.nodes]
            unknowns[self._nodes[plate.nodes]] = self.on_plate(after, index, rest) - rest
        if not self.has_touched:
            return after
        contacts = self.contact.find(self.positions(after), state.contacts, change[self._nodes])
        return after._replace(contacts=contacts)
