"""FEM's hand-written derivatives, against central differences."""

import numpy as np
import pytest

pytest.importorskip("dolfinx")

from fem.meshing.extrusion import Fineness, mesh_arm
from fem.meshing.mesh import TETRAHEDRON_EDGES, TRIANGLE_EDGES, quadratic_shapes
from fem.solving.solid import Loads, Solid
from fem.specimen import rubbers_of


@pytest.mark.parametrize(("edges", "corners"), [(TRIANGLE_EDGES, 3), (TETRAHEDRON_EDGES, 4)])
def test_the_shape_functions_derivatives(edges, corners):
    places = np.random.default_rng(0).dirichlet(np.ones(corners), 5)
    derivatives = quadratic_shapes(places, edges)[1]
    for axis, step in enumerate(1e-4 * (np.eye(corners)[1:] - np.eye(corners)[0])):
        more, less = (quadratic_shapes(places + sign * step, edges)[0] for sign in (1, -1))
        np.testing.assert_allclose((more - less) / 2e-4, derivatives[..., axis], atol=1e-9)


def test_the_tangent_of_fibres_a_layer_and_rigid_plates(make_arm):
    """Far from equilibrium and under every kind of load, so that no term is hidden by a zero."""
    layer = {"stiffness": 2e3, "angle": 0.0, "span": 1.5}
    arm = make_arm(repeat=2, length=0.02, cap={"length": 0.005, "mass": 0.1}, limiting_layer=layer)
    solid = Solid(mesh_arm(arm, Fineness(6, 0.7, 1.3)), rubbers_of(arm))
    force, stress = np.array([1.0, -2.0, 0.5]), np.array([[2e5, -1e5, 0.0]])
    pressures = np.array([8, 0, 2, 1, 6, 0]) * 1e4
    leverage = np.outer(force, [0.01, 0.02, 0.03])
    loads = Loads(pressures, np.array([3.0, 0.0, 9.0]), force, leverage, stress, -stress / 2)
    rest, unloaded = solid.at_rest(), Loads(0 * pressures)
    solid.factorise(rest, unloaded, symmetric=False)
    bent = solid.moved(rest, solid.response(rest, unloaded, loads))
    other = Loads(pressures[::-1], tip_force=force[::-1], leverage=leverage.T)
    step = solid.response(rest, unloaded, other)

    def mismatch(state):
        solid.factorise(state, loads, symmetric=False)
        more, less = (solid.moved(state, h * step, curved=False) for h in (1e-6, -1e-6))
        change = (solid.residual(more, loads) - solid.residual(less, loads)) / 2e-6
        miss = solid.motion(solid.solve(change) - step)
        return np.abs(miss).max() / np.abs(solid.motion(step)).max()

    assert mismatch(bent._replace(before=bent.unknowns, step=0 * bent.step, slack=None)) < 1e-6
    assert mismatch(bent) > 1e-3  # after a long step, the fibres take the predicted tension
