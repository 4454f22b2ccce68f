"""The weak form of nearly incompressible hyperelasticity, on Taylor-Hood elements, in dolfinx.

    potential = integral of  W(J^(-2/3) F'F) - p (J - 1) - p^2 / (2 K) + k ln(J)^2 / 2 - rho g.u

The displacement u is quadratic and the hydrostatic pressure p linear (scikit-fem, example 18).
F = I + grad u, J = det F, K is the bulk modulus and k a small local one. W is the sum of Yeoh's
and Mooney-Rivlin's energies (FElupe manual, yeoh and mooney_rivlin). Chamber pressure is a follower
load. UFL differentiates all of this. membranes.py adds the fibres and the layers.

Where two materials meet, p jumps. So each body has a pressure field of its own, and only the
displacements are shared.

Cells are shared between MPI ranks, while every rank holds whole vectors.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import basix.ufl
import dolfinx
import dolfinx.fem.petsc
import dolfinx.io.gmsh
import numpy as np
import ufl
from mpi4py import MPI
from petsc4py import PETSc

from continuum.errors import SoftarmError
from fem.meshing.mesh import SolidMesh, find_faces
from fem.solving.membranes import Membranes, Winding

# Bulk modulus over shear modulus. Silicone's is about this, and the mixed form does not lock at it.
BULK_RATIO = 1e4

# The energy for unit volume [Pa], from the volume-preserving right Cauchy-Green tensor.
Energy = Callable[[Any], Any]

_WALL = 1
_COMPILER = {"cffi_extra_compile_args": ["-O3", "-march=native", "-fno-math-errno"], "timeout": 45}
_QUADRATURE = {"quadrature_degree": 4}


class Rubber(NamedTuple):
    """One body's material: c10 x + c20 x^2 + c30 x^3 + c01 (I2 - 3), with x = I1 - 3."""

    constants: tuple[float, float, float, float]  # c10, c20, c30, c01 [Pa]
    density: float  # [kg/m^3]
    windings: tuple[Winding, ...] = ()  # of its segment's chambers
    layer: float = 0.0  # lengthwise stiffness of the strain-limiting layer [N/m]
    taper: float = 1.0  # of its segment. Windings and the layer thin with the section
    # k, in shear moduli. The pressure field holds the volume only on average. A little stiffness at
    # every point stops cells from trading volume, which would look like buckling.
    local_bulk: float = 5.0

    @property
    def shear_modulus(self) -> float:
        """At small strain [Pa]."""
        return 2 * (self.constants[0] + self.constants[3])


def polynomial_energy(constants: Sequence[Any | None]) -> Energy:
    """Terms whose constant is None are left out, which makes the compiled form faster."""

    def energy(tensor: Any) -> Any:
        first = ufl.tr(tensor)
        second = (first**2 - ufl.tr(tensor * tensor)) / 2
        terms = first - 3, (first - 3) ** 2, (first - 3) ** 3, second - 3
        return sum(c * term for c, term in zip(constants, terms, strict=True) if c is not None)

    return energy


def stretch_and_stress(
    gradients: np.ndarray, constants: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The largest stretch, and the von Mises stress [Pa], from (m, 3, 3) and (m, 4)."""
    stretches = np.linalg.svd(gradients, compute_uv=False)
    squares = stretches**2 / np.cbrt(stretches.prod(1, keepdims=True)) ** 2
    c10, c20, c30, c01 = constants.T[:, :, None]
    excess = squares.sum(1, keepdims=True) - 3
    # The hydrostatic part is left out: von Mises stress does not depend on it.
    principal = 2 * (c10 + 2 * c20 * excess + 3 * c30 * excess**2) * squares - 2 * c01 / squares
    return stretches[:, 0], np.sqrt(4.5 * principal.var(1))


def _compiled(form: ufl.Form) -> Any:
    try:
        return dolfinx.fem.form(form, jit_options=_COMPILER)
    except Exception as error:
        raise SoftarmError(
            f"the FEM forms did not compile ({str(error)[:200]}). Activate the conda environment, "
            "or if an earlier compilation was interrupted, delete ~/.cache/fenics."
        ) from None


class Assembly:
    """The rubber's own residual and tangent, with nothing held and no rigid plates.

    `rubbers` are in the order that `SolidMesh.cell_rubbers` counts them.
    """

    def __init__(
        self, mesh: SolidMesh, rubbers: Sequence[Rubber], energy: Energy | None, comm: MPI.Intracomm
    ) -> None:
        self.comm: Any = comm
        order = dolfinx.io.gmsh.cell_perm_array(dolfinx.mesh.CellType.tetrahedron, 10)
        cells, self._origins, bodies = mesh.unbonded()
        cells = np.ascontiguousarray(cells[:, order], dtype=np.int64)
        mine = slice(None if comm.rank == 0 else 0)
        quadratic = basix.ufl.element("Lagrange", "tetrahedron", 2, shape=(3,))
        self._domain = dolfinx.mesh.create_mesh(
            comm, cells[mine], ufl.Mesh(quadratic), mesh.points[self._origins][mine]
        )
        self._original = np.array(self._domain.topology.original_cell_index)
        self._cellwise = dolfinx.fem.functionspace(self._domain, ("DG", 0))

        linear = basix.ufl.element("Lagrange", "tetrahedron", 1)
        taylor_hood = basix.ufl.mixed_element([quadratic, linear])
        space = dolfinx.fem.functionspace(self._domain, taylor_hood)
        self._number_unknowns(space, bodies)

        self._state = dolfinx.fem.Function(space)
        self._pressure = dolfinx.fem.Function(self._cellwise)
        self._gravity = dolfinx.fem.Constant(self._domain, np.zeros(3))
        self._segments, self._segment_count = mesh.cell_segments[self._original], mesh.segment_count
        self._cell_rubbers = mesh.cell_rubbers[self._original]
        numbers = [(rubber.layer, rubber.shear_modulus, rubber.taper) for rubber in rubbers]
        layers, moduli, tapers = np.array(numbers)[mesh.cell_rubbers].T
        scales = 1 + (tapers - 1) * mesh.shares_along()
        self._scales = scales[self._original]
        windings = [winding for rubber in rubbers for winding in rubber.windings]
        self._membranes = Membranes(mesh, windings, layers, moduli, scales)
        self._displacements = np.zeros(mesh.points.shape)
        vectors = dolfinx.fem.functionspace(self._domain, ("DG", 0, (3,)))
        self._active_stress, self._prestress = (dolfinx.fem.Function(vectors) for _ in range(2))
        walls, self._cell_chambers = self._tag_walls(mesh)
        self._residual, self._tangent = map(_compiled, self._weak_forms(rubbers, energy, walls))
        self._matrix: Any = dolfinx.fem.petsc.create_matrix(self._tangent)
        self._bonded: Any = None

    def _number_unknowns(self, space: Any, bodies: np.ndarray) -> None:
        """dolfinx's bodies are loose. Where they meet, their displacements become one unknown."""
        index_map, geometry = space.dofmap.index_map, self._domain.geometry
        start, end = index_map.local_range
        local = np.append(np.arange(start, end), index_map.ghosts)
        # The cells are isoparametric, so the first 30 unknowns of each are its nodes' x, y and z.
        # The last four are the hydrostatic pressures at its corners.
        nodes = np.asarray(geometry.input_global_indices)[geometry.dofmaps[0]]
        loose = np.full((len(self._origins), 4), -1, dtype=np.int64)
        loose[nodes, :3] = local[space.dofmap.list[:, :30]].reshape(-1, 10, 3)
        loose[nodes[:, :4], 3] = local[space.dofmap.list[:, 30:]]
        self.comm.Allreduce(MPI.IN_PLACE, loose, MPI.MAX)

        shared = loose[np.unique(self._origins, return_index=True)[1], :3]
        same = np.arange(index_map.size_global)
        same[loose[:, :3]] = shared[self._origins]
        kept, bonded = np.unique(same, return_inverse=True)
        self.size, self.owned = len(kept), slice(*np.searchsorted(kept, [start, end]).tolist())
        self._local, self.node_unknowns = bonded[local], bonded[shared]
        # (nodes, bodies): the hydrostatic pressures, or -1 where the node is no corner in the body.
        self.corner_unknowns = np.full((len(shared), bodies.max() + 1), -1, dtype=np.int64)
        corners = loose[:, 3] >= 0
        self.corner_unknowns[self._origins[corners], bodies[corners]] = bonded[loose[corners, 3]]

        self._bond: Any = None  # from our unknowns to dolfinx's, where those differ
        if len(kept) < len(same):
            csr = range(end - start + 1), bonded[start:end].tolist(), [1.0] * (end - start)
            sizes = (end - start, len(same)), (self.owned.stop - self.owned.start, self.size)
            self._bond = PETSc.Mat().createAIJ(sizes, csr=csr, comm=self.comm)

    def _tag_walls(self, mesh: SolidMesh) -> tuple[ufl.Measure, np.ndarray]:
        """The measure of the chambers' walls, and the chamber that each local cell lines, or -1."""
        domain = self._domain
        domain.topology.create_connectivity(2, 3)
        facets = dolfinx.mesh.exterior_facet_indices(domain.topology)
        corners = dolfinx.mesh.entities_to_geometry(domain, 2, facets)[:, :3]
        faces = self._origins[np.asarray(domain.geometry.input_global_indices)[corners]]
        wall = find_faces(faces, mesh.walls)

        # Any two faces of a cell share an edge, so no cell lines two chambers.
        chambers = np.full(len(self._original), -1)
        owners = domain.topology.connectivity(2, 3)
        lining = owners.array[owners.offsets[facets[wall >= 0]]]
        chambers[lining] = mesh.wall_chambers[wall[wall >= 0]]
        tags = dolfinx.mesh.meshtags(
            domain, 2, facets, np.where(wall >= 0, _WALL, 0).astype(np.int32)
        )
        return ufl.Measure("ds", domain, _WALL, _QUADRATURE, tags), chambers

    def _weak_forms(
        self, rubbers: Sequence[Rubber], energy: Energy | None, walls: ufl.Measure
    ) -> tuple[ufl.Form, ufl.Form]:
        """The residual and the tangent."""

        def field(by_rubber: Sequence[float]) -> Any:
            """Numbers stay out of the form, so that one compiled form serves every arm."""
            function = dolfinx.fem.Function(self._cellwise)
            function.x.array[:] = np.array(by_rubber)[self._cell_rubbers]
            return function

        constants = np.transpose([rubber.constants for rubber in rubbers])
        energy = energy or polynomial_energy([field(c) if c.any() else None for c in constants])
        shear = field([rubber.shear_modulus for rubber in rubbers])
        local_bulk = field([rubber.local_bulk * rubber.shear_modulus for rubber in rubbers])
        dx = ufl.Measure("dx", self._domain, metadata=_QUADRATURE)
        displacement, hydrostatic = ufl.split(self._state)
        gradient = ufl.Identity(3) + ufl.grad(displacement)
        volume, normal = ufl.det(gradient), ufl.FacetNormal(self._domain)

        weight = field([rubber.density for rubber in rubbers]) * self._gravity
        x, y, _ = ufl.SpatialCoordinate(self._domain)
        place = ufl.as_vector([x, y, 1.0])
        stretch = ufl.sqrt(ufl.dot(gradient[:, 2], gradient[:, 2]))  # lengthwise
        potential = (
            energy(volume ** (-2 / 3) * gradient.T * gradient)
            - hydrostatic * (volume - 1)
            - hydrostatic**2 / (2 * BULK_RATIO * shear)
            + local_bulk / 2 * ufl.ln(volume) ** 2
            - ufl.dot(weight, displacement)
            - ufl.dot(self._active_stress, place) * stretch
            # A small prestrain e changes the uniaxial energy W by -e W'. This is W' over E.
            - ufl.dot(self._prestress, place) * (stretch - stretch**-2) / 3
        ) * dx
        space = self._state.function_space
        test, trial = ufl.TestFunction(space), ufl.TrialFunction(space)
        follower = self._pressure * ufl.dot(ufl.cofac(gradient) * normal, ufl.split(test)[0])
        residual = ufl.derivative(potential, self._state, test) + follower * walls
        return residual, ufl.derivative(residual, self._state, trial)

    def load(
        self,
        unknowns: np.ndarray,
        slack: np.ndarray | None,
        pressures: np.ndarray,
        gravity: np.ndarray,
        active_stress: np.ndarray,
        prestress: np.ndarray,
    ) -> None:
        """Set the state and the loads, which are as in `State` and `Loads`."""
        self._state.x.array[:] = unknowns[self._local]
        self._displacements = unknowns[self.node_unknowns]
        self._slack = self.slack(unknowns, 0 * unknowns) if slack is None else slack
        self._pressure.x.array[:] = np.append(pressures, 0.0)[self._cell_chambers]
        self._gravity.value = gravity
        # Along a taper, a push keeps its stress at each point of the section, and a bend its slope.
        for field, rows, powers in (
            (self._active_stress, active_stress, [-1, -1, 0]),
            (self._prestress, prestress, [0, 0, 1]),
        ):
            by_cell = np.broadcast_to(rows, (self._segment_count, 3))[self._segments]
            field.x.array[:] = (by_cell * self._scales[:, None] ** powers).ravel()

    def residual(self) -> np.ndarray:
        """(size,), at the state and the loads that `load` has set."""
        whole = np.bincount(
            self._local, dolfinx.fem.assemble_vector(self._residual).array, self.size
        )
        self.comm.Allreduce(MPI.IN_PLACE, whole, MPI.SUM)
        places = self.node_unknowns[self._membranes.faces].ravel()
        return whole + np.bincount(
            places, self._membranes.forces(self._displacements, self._slack).ravel(), self.size
        )

    def slack(self, before: np.ndarray, step: np.ndarray) -> np.ndarray:
        """Which fibres a `step` from the unknowns `before` leaves slack."""
        return self._membranes.slack(before[self.node_unknowns], step[self.node_unknowns])

    def tangent(self, before: np.ndarray, step: np.ndarray) -> Any:
        """A PETSc matrix, which the next call overwrites. `step` led here from `before`."""
        matrix, nodes = self._matrix, self.node_unknowns
        matrix.zeroEntries()
        dolfinx.fem.petsc.assemble_matrix(matrix, self._tangent)
        matrix.assemble()
        if self._bond is not None:
            matrix = self._bonded = matrix.ptap(self._bond, result=self._bonded)
        places = nodes[self._membranes.faces].reshape(-1, 18).astype(PETSc.IntType)
        if len(places) and self.comm.rank == 0:
            blocks = self._membranes.tangents(
                self._displacements, self._slack, before[nodes], step[nodes]
            )
            matrix.setValuesRCV(places, places, blocks.reshape(len(places), -1), addv=True)
        matrix.assemble()
        return matrix
