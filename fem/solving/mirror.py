"""A solid that is its own mirror image in the plane x = 0, under loads that are too.

Its tangent then parts into two blocks of half the size: of the motions that keep the symmetry, and
of the sideways ones that the mirror reverses. Both come from the cells of one half. Newton's method
needs only the first. The second tells of sideways buckling, and of the response to sideways loads.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse
from mpi4py import MPI

from fem.meshing.mesh import SolidMesh
from fem.solving.assembly import Assembly, Rubber
from fem.solving.factorisation import Factorisation
from fem.solving.solid import Loads, Solid, State

_FLIP = np.array([-1.0, 1.0, 1.0])
_ROUNDING = 1e-6  # of a bending stress: a sideways part so small is none


def solid_for(
    mesh: SolidMesh,
    rubbers: Sequence[Rubber],
    loads: Loads,
    comm: MPI.Intracomm = MPI.COMM_WORLD,
) -> Solid:
    """For loads that have no more parts than these have. It is mirrored, if it can be."""
    stresses = np.vstack([loads.active_stress, loads.prestress])
    even = np.abs(stresses[:, 0]) <= _ROUNDING * np.abs(stresses[:, 1])
    mirrored = mesh.mirror is not None and even.all() and not _pushes_sideways(loads)
    return (MirroredSolid if mirrored else Solid)(mesh, rubbers, comm=comm)


class _MirroredAssembly(Assembly):
    """Its unknowns are those of the half where x >= 0, and then their images.

    The residual is the whole solid's, and the tangent the half's.
    """

    def __init__(self, mesh: SolidMesh, *arguments: Any) -> None:
        assert mesh.mirror is not None
        half, used = _half_of(mesh)
        self._half = Assembly(half, *arguments)
        count = self._half.size
        own = np.hstack([self._half.node_unknowns, self._half.corner_unknowns])
        imaged = own[half.points[:, 0] > 0]
        imaged = imaged[imaged >= 0]
        self.size = count + len(imaged)
        # The mirror takes each unknown to its twin, times its sign.
        self.twins, self.signs = np.append(np.arange(count), imaged), np.ones(self.size)
        self.twins[imaged] = np.arange(count, self.size)
        table = np.zeros((len(mesh.points), own.shape[1]), dtype=np.int64)
        table[mesh.mirror[used]] = np.where(own >= 0, self.twins[own], -1)
        table[used] = own
        self.node_unknowns, self.corner_unknowns = table[:, :3], table[:, 3:]
        self.signs[table[:, 0]] = -1

    def load(self, *state_and_loads: Any) -> None:
        self._half.load(*state_and_loads)

    def residual(self) -> np.ndarray:
        half = np.pad(self._half.residual(), (0, self.size - self._half.size))
        return half + self.signs * half[self.twins]

    def slack(self, before: np.ndarray, step: np.ndarray) -> np.ndarray:
        return self._half.slack(before, step)

    def tangent(self, before: np.ndarray, step: np.ndarray) -> Any:
        return self._half.tangent(before, step)


def _half_of(mesh: SolidMesh) -> tuple[SolidMesh, np.ndarray]:
    """The cells where x >= 0, and their nodes' numbers in the whole mesh."""
    inside = mesh.points[:, 0] >= 0
    numbers = np.cumsum(inside) - 1
    cells, walls = inside[mesh.cells].all(1), inside[mesh.walls].all(1)
    half = dataclasses.replace(
        mesh,
        points=mesh.points[inside],
        cells=numbers[mesh.cells[cells]],
        cell_segments=mesh.cell_segments[cells],
        cell_bodies=None if mesh.cell_bodies is None else mesh.cell_bodies[cells],
        walls=numbers[mesh.walls[walls]],
        wall_chambers=mesh.wall_chambers[walls],
        layer=None if mesh.layer is None else numbers[mesh.layer[inside[mesh.layer].all(1)]],
    )
    return half, np.flatnonzero(inside)


class MirroredSolid(Solid):
    """Its states must keep the symmetry. `response` may be to any load on the tip, but no other."""

    _assembly: _MirroredAssembly
    _assembly_kind = _MirroredAssembly

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        free, assembly, count = self._free, self._assembly, len(self.mesh.plates)
        twins = np.append(np.searchsorted(free, assembly.twins[free]), range(len(free), self.size))
        # A mirror reverses a spin about the axes that lie in it.
        signs = np.append(assembly.signs[free], np.tile([*_FLIP, *-_FLIP], count))
        even, self._odd = (_basis(twins, parity * signs) for parity in (1, -1))
        pressures = np.isin(free, assembly.corner_unknowns).nonzero()[0]
        self._pressure_count, self._odd_pressure_count = (
            len(np.unique(basis[pressures].indices)) for basis in (even, self._odd)
        )
        self._factorisation = Factorisation(self.comm, even, copies=2)
        self._sideways = Factorisation(self.comm, self._odd, copies=2)
        self._sideways_of: Any = None  # the tangent that it holds

    def is_stable_sideways(self) -> bool:
        if self._sideways_of is not self._tangent:
            self._odd_pivots = self._sideways.factorise(self._tangent)
            self._sideways_of = self._tangent
        return self._odd_pivots == self._odd_pressure_count

    def response(self, state: State, loads: Loads, changed: Loads) -> np.ndarray:
        push = self.residual(state, loads) - self.residual(state, changed)
        if not _pushes_sideways(changed):
            return self.solve(push)
        self.is_stable_sideways()  # which factorises that block
        return self.solve(push) + self._sideways.solve(push)


def _pushes_sideways(loads: Loads) -> bool:
    return any([loads.gravity[0], loads.tip_force[0], *loads.leverage[0], *loads.leverage[:, 0]])


def _basis(twins: np.ndarray, signs: np.ndarray) -> scipy.sparse.csr_array:
    """Columns that span the vectors v with v[twins] = signs v."""
    own = np.arange(len(twins))
    rows = np.flatnonzero((twins != own) | (signs > 0))
    columns = np.unique(np.minimum(own, twins)[rows], return_inverse=True)[1]
    return scipy.sparse.csr_array(
        (np.where(twins < own, signs, 1.0)[rows], (rows, columns)), (len(own), columns.max() + 1)
    )
