"""An example of a user's CAD: a PneuNet finger, with a row of bellows on a thick bottom."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import gmsh
import numpy as np

from fem.meshing.mesh import gmsh_session
from fem.meshing.pneunet import Drawing

MATERIAL = "dragon-skin-30"
MAX_PRESSURE = 20e3  # [Pa]

# In mm. The file has its bottom on x = 0. Its root is where the inlet is plugged.
FINGER = Drawing(
    width=20.0,
    height=18.0,
    cells=5,
    cell_length=10.0,
    gap=6.0,
    wall=2.0,
    outer_wall=2.0,
    bottom=3.0,
    channel_height=3.0,
    channel_width=16.0,
    root=4.0,
)


def pneunet_step(drawing: Drawing = FINGER) -> bytes:
    """As a STEP file. It has one closed cavity, and bends toward its bottom."""
    with gmsh_session(), tempfile.TemporaryDirectory() as folder:
        occ = gmsh.model.occ

        def drawn(boxes: np.ndarray) -> list[tuple[int, int]]:
            return [(3, occ.addBox(*low, *(high - low))) for low, high in boxes[..., [1, 0, 2]]]

        channel, *cavities = drawn(drawing.air())
        voids = occ.fuse([channel], cavities)[0] + drawn(drawing.slots())
        occ.cut(drawn(drawing.body()), voids)
        occ.synchronize()
        path = Path(folder) / "finger.step"
        with _silenced():
            gmsh.write(str(path))
        return path.read_bytes()


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    """OpenCASCADE writes to standard output, whatever gmsh is told."""
    sys.stdout.flush()
    saved = os.dup(1)
    try:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), 1)
        yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)
