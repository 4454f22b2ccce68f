"""The result of a solve, as plain arrays and as a file for ParaView."""

import base64
import dataclasses
from typing import NamedTuple

import numpy as np

from continuum.errors import ConvergenceError
from continuum.poses import Backbone
from fem.meshing.mesh import VTK_ORDER, SolidMesh

_QUADRATIC_TETRAHEDRON = 24
_TYPES = {"Float64": "<f8", "Int64": "<i8", "UInt8": "u1"}


class ErrorEstimate(NamedTuple):
    """An estimate of how far the tip's pose is from where ever finer meshes would put it."""

    tip: float  # [m]
    angle: float  # of its bend and twist together [rad]
    relative: float  # the larger of the two, as a share of the tip's motion


@dataclasses.dataclass(frozen=True, eq=False)
class Solution:
    """A stable equilibrium. Fields on the mesh are in the base frame, and poses in the world's."""

    pressures: np.ndarray  # (channels,) [Pa]
    backbone: Backbone  # 41 even poses from base to tip, and the tracked marker
    jacobian: np.ndarray  # (3, channels): of the tip in the pressures [m/Pa]
    volumes: np.ndarray  # (channels,): of all the chambers that each channel feeds [m^3]
    mesh: SolidMesh  # as it was refined for these pressures
    positions: np.ndarray  # (n, 3): the mesh's points, deformed [m]
    stretch: np.ndarray  # (m,): the largest principal stretch at each cell's centre
    stress: np.ndarray  # (m,): the von Mises Cauchy stress there [Pa]
    unknowns: int
    mesh_error: ErrorEstimate | None  # None on the coarse mesh, and where a solve stopped short
    penetration: float  # the farthest that a wall lies inside another, or 0 if none touch [m]

    @property
    def tip(self) -> np.ndarray:
        """(3,) [m]."""
        return self.backbone.tip


class InstabilityError(ConvergenceError):
    """Ballooning, buckling or a snap. `last` is the last sound state on the way."""

    def __init__(self, message: str, last: Solution | None = None) -> None:
        super().__init__(message)
        self.last = last


def vtu_text(solution: Solution) -> str:
    """The unloaded mesh in the base frame [mm], with its fields. Warp By Vector deforms it."""
    mesh, count = solution.mesh, len(solution.mesh.cells)
    lines = [
        '<?xml version="1.0"?>',
        '<VTKFile type="UnstructuredGrid" version="1.0" byte_order="LittleEndian" '
        'header_type="UInt64">',
        "<UnstructuredGrid>",
        f'<Piece NumberOfPoints="{len(mesh.points)}" NumberOfCells="{count}">',
        "<Points>",
        _array("points_mm", mesh.points * 1e3),
        "</Points>",
        "<Cells>",
        _array("connectivity", mesh.cells[:, VTK_ORDER].ravel(), "Int64"),
        _array("offsets", len(VTK_ORDER) * np.arange(1, count + 1), "Int64"),
        _array("types", np.full(count, _QUADRATIC_TETRAHEDRON), "UInt8"),
        "</Cells>",
        '<PointData Vectors="displacement_mm">',
        _array("displacement_mm", (solution.positions - mesh.points) * 1e3),
        "</PointData>",
        '<CellData Scalars="von_mises_kpa">',
        _array("von_mises_kpa", solution.stress / 1e3),
        _array("stretch", solution.stretch),
        _array("segment", mesh.cell_segments + 1, "Int64"),
        "</CellData>",
        "</Piece>",
        "</UnstructuredGrid>",
        "</VTKFile>",
    ]
    return "\n".join(lines) + "\n"


def _array(name: str, values: np.ndarray, kind: str = "Float64") -> str:
    raw = values.astype(_TYPES[kind]).tobytes()
    text = base64.b64encode(len(raw).to_bytes(8, "little") + raw).decode()
    width = f' NumberOfComponents="{values.shape[1]}"' if values.ndim > 1 else ""
    return f'<DataArray type="{kind}" Name="{name}"{width} format="binary">{text}</DataArray>'
