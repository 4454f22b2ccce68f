"""The sparse direct solver, MUMPS, for a matrix to which contact adds entries that come and go.

MUMPS orders the unknowns afresh whenever the pattern of entries changes, which costs as much as
factorising. So the pattern only grows, and by all that nearby walls could add.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
from mpi4py import MPI
from petsc4py import PETSc


def csr_parts(matrix: scipy.sparse.csr_array) -> Any:
    """As PETSc takes them."""
    return matrix.indptr.astype(PETSc.IntType), matrix.indices.astype(PETSc.IntType), matrix.data


class Factorisation:
    """Of one matrix at a time. Its rows are shared between ranks, and each holds whole vectors."""

    def __init__(self, comm: MPI.Intracomm) -> None:
        self._comm: Any = comm
        self._solver: Any = None
        self._matrix: Any = None
        self._pattern: Any = None  # of what has been added so far

    def added(
        self, matrix: Any, extra: scipy.sparse.csr_array, room: Callable[[], scipy.sparse.csr_array]
    ) -> Any:
        """A PETSc `matrix` plus `extra`. `room` is positive at that's entries, and likely ones."""
        if self._pattern is None or ((extra != 0) > self._pattern).nnz:
            self._pattern = room() > 0 if self._pattern is None else self._pattern + (room() > 0)
            self._sum = matrix.copy()
            self._sum.axpy(1.0, self._shared(self._pattern.astype(float), matrix))
        self._sum.zeroEntries()
        for part in (matrix, self._shared(extra, matrix)):
            self._sum.axpy(1.0, part, PETSc.Mat.Structure.SUBSET_NONZERO_PATTERN)
        return self._sum

    def _shared(self, whole: scipy.sparse.csr_array, like: Any) -> Any:
        rows = whole[slice(*like.getOwnershipRange())]
        rows.eliminate_zeros()
        rows.sort_indices()
        return PETSc.Mat().createAIJ(like.getSizes(), csr=csr_parts(rows), comm=self._comm)

    def factorise(self, matrix: Any, *, symmetric: bool) -> int:
        """Returns the number of negative pivots, if `symmetric`."""
        if matrix is not self._matrix:
            if self._solver:
                self._solver.destroy()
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
        """(size,): the matrix's inverse times a (size,) vector."""
        answer, given = self._matrix.createVecs()
        given.array[:] = right_side[slice(*given.getOwnershipRange())]
        self._solver.apply(given, answer)
        return np.concatenate(self._comm.allgather(answer.array.copy()))
