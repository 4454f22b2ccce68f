"""Each derivative that the models write by hand, against automatic differentiation."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import continuum
from continuum.arm.actuators import Piston
from continuum.mechanics.actuation import piston_stress
from continuum.mechanics.elasticity import section_law
from continuum.mechanics.state import Motion
from continuum.rod.end_twists import EndTwists
from continuum.rod.substructuring import substructures

pytestmark = pytest.mark.usefixtures("float64")
STATIONS = ((0, 0.4), (-1, 1.0))
PRESSURES = np.array([3e4])


@pytest.fixture(scope="module")
def arm():
    """Unlike segments, with an off-centre section, a layer, a cap and a neo-Hookean material."""
    rubber = {"young": 0.3e6, "density": 1070, "viscosity": 2e3}
    chamber = {"angles": [0.4], "radius": 0.004, "offset": 0.006, "max_pressure": 1e5}
    hollow = {"material": "dragon-skin-10", "chambers": chamber, "limiting_layer": {"angle": 2}}
    segments = [
        {
            "length": 0.16,
            "radius": 0.012,
            "material": rubber,
            "cap": {"length": 0.02, "mass": 0.01},
        },
        {"length": 0.03, "radius": 0.015} | hollow,
    ]
    return continuum.Arm(mount="horizontal", payload=0.02, segments=segments)


def assert_close(pairs, tolerance):
    for name, (by_hand, automatic) in pairs.items():
        scale = np.abs(automatic).max()
        assert scale > 0, name
        np.testing.assert_allclose(by_hand, automatic, atol=tolerance * scale, rtol=0, err_msg=name)


def random_q(model, size=0.03):
    return np.random.default_rng(0).normal(0, size, model.straight().shape)


def test_the_section_law_is_the_gradient_and_the_hessian_of_its_energy(arm):
    body = continuum.model(arm).body
    strain = np.random.default_rng(0).normal(0, [5, 5, 5, 0.1, 0.1, 0.1], (2, 6))

    @jax.jit
    def pairs(body):
        law = section_law(body, (False, True))

        def energy(strain):
            stretch = 1 + (law.neutral * strain).sum(-1)
            linear, rubber = (stretch - 1) ** 2 / 2, (stretch**2 + 2 / stretch - 3) / 6
            fibres = jnp.where(law.hyperelastic, rubber, linear)
            modulus = jnp.where(law.hyperelastic, (1 + 2 / stretch**3) / 3, 1)
            moduli = modulus[:, None, None] * law.bending + law.shearing
            return law.axial @ fibres + jnp.einsum("ni,nij,nj", strain, moduli, strain) / 2

        stress, tangent = law.response(strain)
        x, y = body.chamber_centre[0]
        volume = jax.grad(lambda e: -Piston().potential(e[5] + e[0] * y - e[1] * x, 0, 1, jnp))
        volume = volume(strain[1])
        return {
            "stress": (stress, jax.grad(energy)(strain)),
            "tangent": (tangent, jnp.einsum("ninj->nij", jax.hessian(energy)(strain))),
            "piston": (piston_stress(body, PRESSURES)[1], PRESSURES * body.chamber_area * volume),
        }

    assert_close(pairs(body), 1e-12)


def test_the_rods_matrices_are_the_derivatives_of_its_residual(arm):
    model = continuum.model(arm, tip_force=[0.1, 0.05, 0])
    assert len({each.degree for each in model.resolution}) > 1
    q, h = random_q(model), 0.01

    @jax.jit
    def pairs(model):
        rod = model.equations(STATIONS)
        at, nodes = rod.kinematics(q), rod.grid.stations

        def residual(q, velocity, acceleration, pressures):
            return rod.residual(rod.kinematics(q), pressures, Motion(q, velocity, acceleration))

        def poses(q):
            moved = rod.kinematics(q)
            turn = moved.rotation[nodes] @ at.rotation[nodes].swapaxes(1, 2)
            return rod.positions(moved)[nodes], turn[:, [2, 0, 1], [1, 2, 0]]

        by_q, by_rate, by_acceleration, by_pressure = jax.jacfwd(residual, range(4))(
            q, 0 * q, 0 * q, PRESSURES
        )
        whole = by_acceleration + h * by_rate + h**2 * rod.stiffness_matrix(at, PRESSURES)
        moduli = h * rod.viscosity + h**2 * rod.response(at.strain, PRESSURES).by_strain
        ends = EndTwists.at(rod, at, rod.grid.table(1 + q**2))
        solved = ends.projected(*substructures(rod, at, moduli, h).solve(rod.grid, *ends.split(q)))
        moves, turns = zip(rod.jacobians(at, nodes), jax.jacfwd(poses)(q), strict=True)
        elastic = rod.project(rod.response(at.strain, PRESSURES).by_strain)
        return {
            "geometric stiffness": (rod.stiffness_matrix(at, PRESSURES) - elastic, by_q - elastic),
            "damping": (rod.damping_matrix(), by_rate),
            "mass": (rod.mass_matrix(at), by_acceleration),
            "actuation": (rod.actuation_matrix(at, PRESSURES), -by_pressure),
            "moves": moves,
            "turns": turns,
            "substructuring": (whole @ solved, q),
        }

    found = pairs(model)
    # These are the continuous rod's, so they differ by the error of the quadrature.
    assert_close({key: found.pop(key) for key in ("geometric stiffness", "moves", "turns")}, 1e-3)
    assert_close(found, 1e-7)


def test_the_learned_laws_tangents():
    model = continuum.model(continuum.load_arm(continuum.example_file("three-segment-surrogate")))
    q, pressures = random_q(model, 0.1), np.linspace(0, 1e5, 9)

    @jax.jit
    def pairs(model):
        rod = model.equations()
        strain = rod.strain(q)
        _, by_strain, by_pressure = rod.learned.response(rod.grid, strain, pressures)

        def stress(change, pressures):
            return rod.learned.response(rod.grid, strain + change, pressures)[0]

        automatic = jax.jacfwd(stress, (0, 1))(np.zeros(6), pressures)
        return {"by strain": (by_strain, automatic[0]), "by pressure": (by_pressure, automatic[1])}

    assert_close(pairs(model), 1e-12)


@pytest.mark.parametrize("kind", ["pcc", pytest.param("rod", marks=pytest.mark.slow)])
def test_the_tangent_that_inverse_kinematics_follows(arm, kind):
    @jax.jit
    def pairs(model):
        q = model.equilibrium(PRESSURES)[0]
        continuation = model.continuation(STATIONS)
        tangent = continuation.tangent(continuation.near(q, PRESSURES))
        rotations = model.poses(q, STATIONS)[1]

        def solved(pressures):
            q = model.equilibrium(pressures)[0]
            positions, turned = model.poses(q, STATIONS)
            return q, positions, (turned @ rotations.swapaxes(1, 2))[:, [2, 0, 1], [1, 2, 0]]

        both = zip(tangent[:3], jax.jacfwd(solved)(PRESSURES), strict=True)
        return dict(zip(["q", "moves", "turns"], both, strict=True))

    assert_close(pairs(continuum.model(arm, kind)), 1e-4)


def test_the_slope_of_the_pressure_law(arm):
    slopes = np.linspace(0.4, 1.9, 8)[None] ** 2
    drive = continuum.model(arm).drive._replace(slopes=slopes, offset=np.array([2e3]))
    pressures = np.linspace(-1e4, 1.2e5, 30)[:, None]
    automatic = jax.jit(jax.vmap(jax.jacfwd(drive.static_map)))(pressures)[:, 0]
    assert_close({"slope": (jax.jit(drive.law_slope)(pressures), automatic)}, 1e-12)


@pytest.mark.slow
def test_the_modal_model_has_the_rods_statics(arm):
    """Its inputs are the pressure, a mass at the tip and a factor on every stress."""
    model = continuum.model(arm)
    reduced = model.reduce(((-1, 1.0),))

    def tip(inputs):
        body = model.body
        # More stress is less weight.
        body = body._replace(payload=body.payload + inputs[1], gravity=body.gravity / inputs[2])
        return dataclasses.replace(model, body=body).tip(inputs[:1])

    @jax.jit
    def pairs(reduced):
        q = model.equilibrium(PRESSURES)[0]
        modal = reduced.modal_model(jnp.stack([q, 0 * q]), PRESSURES, 0.0, 1.0)
        settled = jnp.vstack([modal.forcing / modal.omega_squared[:, None], np.eye(7)])
        automatic = jax.jacfwd(tip)(jnp.array([*PRESSURES, 0, 1]))
        return {
            f"input {i}": (modal.twists[0, :3] @ settled[:, i], automatic[:, i]) for i in range(3)
        }

    assert_close(pairs(reduced), 1e-4)
