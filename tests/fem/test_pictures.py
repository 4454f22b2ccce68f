import types

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

pytest.importorskip("dolfinx")

from experiments.reports.solid import stress_figure
from fem.meshing.extrusion import FINENESS, mesh_arm


@pytest.mark.parametrize(
    ("mount", "toward", "names"),
    [("hanging", [-1, 0], "xz"), ("upright", [0.3, -1], "yz"), ("horizontal", [-1, 0.2], "zx")],
)
def test_the_stress_picture_has_true_axes_and_shows_the_peak(
    make_arm, monkeypatch, mount, toward, names
):
    monkeypatch.setattr("experiments.reports.solid._FACETS", 1)
    arm = make_arm(mount, repeat=1, length=0.04, chambers=None)
    mesh = mesh_arm(arm, FINENESS["coarse"])
    positions = Rotation.from_rotvec(np.cross([0, 0, 0.7], [*toward, 0])).apply(mesh.points)
    stress = np.where(np.arange(len(mesh.cells)) == 7, 9e4, 1e4)
    solution = types.SimpleNamespace(
        mesh=mesh, positions=positions, stress=stress, stretch=stress, pressures=np.zeros(0)
    )
    outside, _, bar = stress_figure(solution, arm.gravity_vector).axes
    assert bar.get_ylim() == pytest.approx((0, 90))
    drawn = np.vstack([path.vertices for path in outside.collections[0].get_paths()])
    true = positions[:, ["xyz".index(name) for name in names]] * 1e3
    assert drawn.min(0) == pytest.approx(true.min(0), abs=1.5)
    assert drawn.max(0) == pytest.approx(true.max(0), abs=1.5)
    assert [outside.get_xlabel(), outside.get_ylabel()] == [f"{name} [mm]" for name in names]
    assert outside.yaxis_inverted() == (mount == "hanging")
