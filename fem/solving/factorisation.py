"""The tangent on a solid's free motions, factorised by MUMPS, a sparse direct solver.

Contact adds entries that come and go. MUMPS orders the unknowns afresh whenever their pattern
changes, so here the pattern only grows, and by all that nearby walls could add.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from mpi4py import MPI
from petsc4py import PETSc


class Tangent(NamedTuple):
    """T' K T, plus the stiffness of the plates and of contact, which are on the free motions."""

    rubber: Any  # K, a PETSc matrix on the first so many of the rubber's unknowns
    expansion: scipy.sparse.csr_array  # T, whose pattern never changes
    plates: np.ndarray  # (plates, 6, 6), on the last free motions
    contact: scipy.sparse.csr_array | None = None
    # Makes a matrix that is positive at the entries of `contact`, and at those that it may gain.
    room: Callable[[], scipy.sparse.csr_array] | None = None


class Factorisation:
    """Of one tangent at a time. MPI ranks share its rows, and each holds whole vectors."""

    def __init__(
        self, comm: MPI.Intracomm, basis: scipy.sparse.csr_array | None = None, copies: int = 1
    ) -> None:
        """With a `basis` (free motions, k) of at most one entry a row, only those k can move.

        The rubber's tangent counts `copies` times.
        """
        self._comm: Any = comm
        self._basis, self._copies = basis, copies
        self._projector: Any = None
        self._reduced: Any = None
        self._pattern: Any = None  # of what contact has needed so far
        self._matrix: Any = None  # the one that is factorised
        self._solver: Any = None

    def factorise(self, tangent: Tangent, *, symmetric: bool = True) -> int:
        """Returns the number of negative pivots, if `symmetric`."""
        self._reduce(tangent)
        matrix = self._reduced if tangent.contact is None else self._with_contact(tangent)
        if matrix is not self._matrix:
            self._matrix, self._solver = matrix, PETSc.PC().create(self._comm)
            self._solver.setType("cholesky" if symmetric else "lu")
            self._solver.setFactorSolverType("mumps")
        matrix.setOption(PETSc.Mat.Option.SYMMETRIC, symmetric)
        self._solver.setOperators(matrix)
        self._solver.setFactorSetUpSolverType()
        factor = self._solver.getFactorMatrix()
        factor.setMumpsIcntl(13, 1)  # so that every negative pivot is counted under MPI
        factor.setMumpsIcntl(14, 100)  # spare room for pivoting [%]
        self._solver.setUp()
        return factor.getMumpsInfog(12)

    def solve(self, right_side: np.ndarray) -> np.ndarray:
        """The tangent's inverse times a vector on the free motions."""
        right_side = right_side if self._basis is None else self._basis.T @ right_side
        answer, given = self._matrix.createVecs()
        given.array[:] = right_side[slice(*given.getOwnershipRange())]
        self._solver.apply(given, answer)
        whole = np.concatenate(self._comm.allgather(answer.array.copy()))
        return whole if self._basis is None else self._basis @ whole

    def _reduce(self, tangent: Tangent) -> None:
        """All but contact, into `_reduced`."""
        part = tangent.expansion[slice(*tangent.rubber.getOwnershipRange())]
        count = 6 * len(tangent.plates)
        places = np.arange(part.shape[1] - count, part.shape[1]).reshape(-1, 6)
        blocks = list(zip(places, tangent.plates, strict=True))
        if self._basis is not None:
            # By hand, as a product would drop the zeros that keep the pattern.
            entries, rows = part.tocoo(), self._basis[part.indices].tocoo()
            values = self._copies**0.5 * entries.data[rows.row] * rows.data
            shape = part.shape[0], self._basis.shape[1]
            part = scipy.sparse.csr_array((values, (entries.row[rows.row], rows.col)), shape)
            kept = [self._basis[each].tocoo() for each in places]
            blocks = [
                (k.col, b[k.row][:, k.row]) for k, b in zip(kept, tangent.plates, strict=True)
            ]
        if self._projector is None:
            sizes = tangent.rubber.getSizes()[0], (PETSc.DECIDE, part.shape[1])
            self._projector = PETSc.Mat().createAIJ(sizes, csr=_parts(part), comm=self._comm)
        self._projector.setValuesCSR(*_parts(part))
        self._projector.assemble()
        self._reduced = tangent.rubber.ptap(self._projector, result=self._reduced)
        for where, block in blocks if self._comm.rank == 0 else ():
            where = where.astype(PETSc.IntType)
            self._reduced.setValues(where, where, np.ascontiguousarray(block), addv=True)
        self._reduced.assemble()

    def _with_contact(self, tangent: Tangent) -> Any:
        assert tangent.room and tangent.contact is not None
        basis, contact = self._basis, tangent.contact
        contact = contact if basis is None else basis.T.tocsr() @ contact @ basis
        if self._pattern is None or ((contact != 0) > self._pattern).nnz:
            room = tangent.room()
            room = room if basis is None else abs(basis).T.tocsr() @ room @ abs(basis)
            self._pattern = room > 0 if self._pattern is None else self._pattern + (room > 0)
            self._sum = self._reduced.copy()
            self._sum.axpy(1.0, self._shared(self._pattern.astype(float)))
        self._sum.zeroEntries()
        for part in (self._reduced, self._shared(contact)):
            self._sum.axpy(1.0, part, PETSc.Mat.Structure.SUBSET_NONZERO_PATTERN)
        return self._sum

    def _shared(self, whole: scipy.sparse.csr_array) -> Any:
        rows = whole[slice(*self._reduced.getOwnershipRange())]
        rows.eliminate_zeros()
        rows.sort_indices()
        return PETSc.Mat().createAIJ(self._reduced.getSizes(), csr=_parts(rows), comm=self._comm)


def _parts(matrix: scipy.sparse.csr_array) -> Any:
    """As PETSc takes them."""
    return matrix.indptr.astype(PETSc.IntType), matrix.indices.astype(PETSc.IntType), matrix.data
