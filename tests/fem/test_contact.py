import dataclasses
import itertools

import numpy as np
import pytest

pytest.importorskip("dolfinx")

import continuum
from fem.meshing.extrusion import FINENESS, mesh_arm
from fem.meshing.mesh import SolidMesh, right_handed, with_midsides
from fem.solving.assembly import Rubber
from fem.solving.contact import Contact
from fem.solving.contact_search import Surface
from fem.solving.continuation import from_rest
from fem.solving.solid import Loads, Solid


def find_contact(mesh, positions):
    surface = Surface(mesh)
    crossings = surface.crossings(positions)
    assert len(crossings) or not (surface.pairs(positions, 4).gaps < 0).any()
    return crossings


@pytest.fixture(scope="module")
def mesh():
    return mesh_arm(continuum.load_arm(continuum.example_file()), FINENESS["coarse"])


def bent(mesh, degrees):
    radius = mesh.length / np.radians(degrees)
    x, y, z = mesh.points.T
    turn = z / radius
    return np.column_stack([(radius + x) * np.cos(turn) - radius, y, (radius + x) * np.sin(turn)])


def test_a_straight_or_bent_arm_is_clear(mesh):
    for positions in (mesh.points, bent(mesh, 90), bent(mesh, 340)):
        assert find_contact(mesh, positions).shape == (0, 3)


def test_an_arm_curled_into_its_own_base_is_found(mesh):
    places = find_contact(mesh, bent(mesh, 400) + np.outer(mesh.points[:, 2], [0, 0.02, 0]))
    assert len(places)
    assert np.linalg.norm(places, axis=1).max() < 0.2 * mesh.length


def test_end_faces_that_coincide_on_a_plate_are_not_contact(mesh):
    count, top = len(mesh.points), mesh.plates[-1].nodes
    height = mesh.points[top[0], 2]
    turn = np.array([[0.8, 0.6, 0], [-0.6, 0.8, 0], [0, 0, 1]])
    joined = np.append(top, count + np.flatnonzero(mesh.held[:, 2]))
    both = dataclasses.replace(
        mesh,
        points=np.vstack([mesh.points, mesh.points @ turn + [0, 0, height]]),
        cells=np.vstack([mesh.cells, mesh.cells + count]),
        plates=(mesh.plates[-1]._replace(nodes=joined),),
        length=2 * height,
    )
    assert not len(find_contact(both, bent(both, 200)))


def boxes(*grids):
    """Loose blocks, each given by its planes in x, y and z, and clamped at z = 0."""
    points, cells = np.zeros((0, 3)), []
    for grid in grids:
        corners = np.stack(np.meshgrid(*grid, indexing="ij"), -1)
        numbers = len(points) + np.arange(corners[..., 0].size).reshape(corners.shape[:3])
        for order in itertools.permutations(np.eye(3, dtype=int)):
            path = np.cumsum([[0, 0, 0], *order], axis=0)
            ends = [numbers[tuple(slice(i, i - 1 or None) for i in step)].ravel() for step in path]
            cells.append(np.column_stack(ends))
        points = np.vstack([points, corners.reshape(-1, 3)])
    points, cells = with_midsides(points, np.vstack(cells))
    cells, none, length = right_handed(points, cells), np.zeros(0, int), points[:, 2].max()
    held, stations = np.repeat(points[:, 2:] == 0, 3, 1), np.linspace(0, length, 9)
    return SolidMesh(points, cells, 0 * cells[:, 0], none, none, held, stations, length)


THICK, GAP, FREE, SHEAR = 0.5e-3, 0.4e-3, 0.02, 1e5


@pytest.fixture(scope="module")
def fork():
    """Two strips in plane strain, on meshes that do not match, which a pressure squeezes together.

    Each lies flat on the other beyond the length (72 E I gap / load)^(1/4), which is FREE here.
    """
    across, width = GAP + np.array([0, THICK]), [0, 1e-3]
    first, second = (0.03 * np.linspace(0, 1, count) ** 2 for count in (30, 26))
    mesh = boxes((across, width, first), (-across[::-1], width, second))
    mesh.held[:, 1] = True
    faces, _ = mesh.surface()
    walls = faces[np.isclose(np.abs(mesh.points[faces, 0]), GAP + THICK).all(1)]
    mesh = dataclasses.replace(mesh, walls=walls, wall_chambers=np.zeros(len(walls), int))
    solid = Solid(mesh, [Rubber((SHEAR / 2, 0, 0, 0), 0)])
    pressure = 72 * (4 * SHEAR * THICK**3 / 12) * GAP / FREE**4
    reached = from_rest(solid, Loads(np.array([pressure])))
    assert reached.load_factor == 1
    solid.factorise(*reached[:2])
    return solid, *reached[:2]


def test_two_strips_lie_on_each_other_as_beam_theory_says(fork):
    solid, state, loads = fork
    x, _, z = solid.mesh.points.T
    along = np.minimum(z / FREE, 1)
    closed = -np.sign(x) * GAP * along**2 * (6 - 8 * along + 3 * along**2)
    moved = solid.positions(state)[:, 0] - x
    print(f"fork: {np.abs(moved - closed).max() / GAP:.2%} of the gap")
    np.testing.assert_allclose(moved, closed, atol=0.03 * GAP)
    assert 0 < solid.contact.penetration(solid.positions(state)) < 0.002 * THICK

    # The free length goes as the load to the power -1/4. With no contact, this would be far more.
    rate = -np.sign(x) * GAP * 3 * along**2 * (1 - along) ** 2
    response = solid.motion(solid.response(state, loads, Loads(2 * loads.pressures)))[:, 0]
    np.testing.assert_allclose(response, rate, atol=0.03 * GAP)


def test_the_stiffness_of_contact_is_the_derivative_of_its_forces():
    """On curved faces that slide and tilt, with the part along the normals taken out."""
    planes = np.linspace(0, 2, 3)
    mesh = boxes((planes, planes, [0, 1]), (planes * 0.7 + 0.33, planes * 0.6 + 0.41, [2, 3]))
    contact = Contact(mesh, np.ones(len(mesh.cells)))
    x, y, z = mesh.points.T
    positions = np.column_stack([x, y, z - 1.0001 * (z > 1.5) + 0.1 * x**2 - 0.06 * x * y])
    found = contact.find(positions)
    found = found._replace(predicted=-found.pairs.gaps)
    assert found.pressed.sum() > 100
    motion = np.random.default_rng(0).normal(size=positions.shape)

    def forces(step):
        return contact.forces(contact.find(positions + step * motion, found), np.zeros(1)).ravel()

    change = (forces(1e-8) - forces(-1e-8)) / 2e-8
    whole, normal = (
        contact.stiffness(each, np.zeros(1), positions) @ motion.ravel()
        for each in (found, found._replace(predicted=0 * found.predicted))
    )
    assert np.linalg.norm(whole - change) < 0.01 * np.linalg.norm(normal - change)
