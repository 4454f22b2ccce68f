"""Reading and meshing a STEP file or a gmsh mesh.

gmsh runs in a process of its own, because a damaged file can make it print, hang or crash.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import gmsh
import numpy as np

from continuum.errors import InputError
from fem.meshing.session import gmsh_session

MAX_MB = 50
_MAX_CELLS = 200_000
# Cell size in mean wall thicknesses, and edges around a circle.
_FINENESS = {"coarse": (4.5, 7), "default": (2.2, 10), "fine": (1.3, 14)}
_TIME_LIMIT = 300  # [s]
_HEADERS = {".step": b"ISO-10303-21", ".stp": b"ISO-10303-21", ".msh": b"$MeshFormat"}
_UNREADABLE = "cannot be read and meshed{}. Export it again, as STEP or as a gmsh mesh."
_TOO_FINE = (
    f"needs more than {_MAX_CELLS:,} cells. Use a coarser mesh, or remove its smallest features."
)


def read_tetrahedra(path: Path, resolution: str) -> tuple[np.ndarray, np.ndarray]:
    """Points (n, 3) in the file's unit, every one used, and cells (m, 4) or (m, 10)."""
    suffix = path.suffix.lower()
    if suffix not in _HEADERS:
        raise InputError("is not a .step, .stp or .msh file. Export the body as STEP.")
    try:
        if not path.is_file():
            raise InputError("there is no such file. Check the path.")
        if path.stat().st_size > MAX_MB * 2**20:
            raise InputError(f"larger than the limit of {MAX_MB} MB. Export only the rubber.")
        content = path.read_bytes().removeprefix(b"\xef\xbb\xbf").lstrip()
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror}). Check the path.") from None
    # gmsh runs as a script any file that it does not recognise, and any NAME.opt beside it. So it
    # gets only a copy, alone in a folder, of a file with the right header.
    if not content.startswith(_HEADERS[suffix]):
        raise InputError(_UNREADABLE.format(f" (it does not start as a {suffix} file does)"))
    with tempfile.TemporaryDirectory() as folder:
        copy, result = Path(folder, f"body{suffix}"), Path(folder, "result.npz")
        copy.write_bytes(content)
        start = f"import sys; sys.path[:] = {sys.path!r}; from {__name__} import _work; _work()"
        command = [sys.executable, "-I", "-c", start, str(copy), resolution, str(result)]
        try:
            done = subprocess.run(command, input=b"", capture_output=True, timeout=_TIME_LIMIT)
        except subprocess.TimeoutExpired:
            raise InputError(
                f"was not meshed in {_TIME_LIMIT} s. Remove its smallest features."
            ) from None
        if done.returncode:
            raise InputError(_UNREADABLE.format(f" (gmsh stopped with status {done.returncode})"))
        with np.load(result) as arrays:
            if "error" in arrays:
                raise InputError(str(arrays["error"]).replace(str(copy), path.name))
            return arrays["points"], arrays["cells"]


def _work() -> None:
    """The whole of gmsh's process."""
    file, resolution, result = sys.argv[1:]
    try:
        points, cells = _tetrahedra(file, resolution)
        np.savez(result, points=points, cells=cells)
    except InputError as error:
        np.savez(result, error=str(error))
    except Exception as error:  # gmsh raises nothing more exact
        np.savez(result, error=_UNREADABLE.format(f" ({' '.join(str(error).split())[:200]})"))


def _tetrahedra(file: str, resolution: str) -> tuple[np.ndarray, np.ndarray]:
    with gmsh_session():
        if file.endswith(".msh"):
            gmsh.merge(file)
        else:
            _mesh_step(file, *_FINENESS[resolution])
        kinds, _, nodes = gmsh.model.mesh.getElements(3)
        tags, points, _ = gmsh.model.mesh.getNodes()
    if not len(kinds):
        raise InputError("holds no solid. Export a solid body or a 3-D mesh, not only surfaces.")
    if list(kinds) not in ([4], [11]):
        raise InputError("must be of tetrahedra alone, all of first or all of second order.")
    used, cells = np.unique(nodes[0], return_inverse=True)
    cells = cells.reshape(-1, 4 if kinds[0] == 4 else 10)
    if len(cells) > _MAX_CELLS:
        raise InputError(_TOO_FINE)
    order = np.argsort(tags)
    return points.reshape(-1, 3)[order[np.searchsorted(tags[order], used)]], cells


def _mesh_step(file: str, thicknesses: float, edges: int) -> None:
    occ = gmsh.model.occ
    occ.importShapes(file)
    if not (solids := occ.getEntities(3)):
        return
    if len(solids) > 1:  # bodies that touch or overlap are bonded
        solids, _ = occ.fuse(solids[:1], solids[1:])
    occ.synchronize()
    volume = sum(abs(occ.getMass(*solid)) for solid in solids)
    area = sum(occ.getMass(*face) for face in gmsh.model.getBoundary(solids, oriented=False))
    size = thicknesses * min(2 * volume / area, volume ** (1 / 3) / 6)
    if 5 * area / size**2 > _MAX_CELLS:
        raise InputError(_TOO_FINE)
    for name, value in {
        "MeshSizeMax": size,
        "MeshSizeMin": size / 6,
        "MeshSizeFromCurvature": edges,
        "MeshSizeFromPoints": 0,
        "MeshSizeExtendFromBoundary": 0,
    }.items():
        gmsh.option.setNumber(f"Mesh.{name}", value)
    gmsh.model.mesh.generate(3)
    gmsh.model.mesh.setOrder(2)
