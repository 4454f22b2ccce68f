"""Studies of speed, refinement and accuracy. Run one as: python -m fem.benchmarks NAME."""

import argparse
import os
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import scipy.io
from scipy.spatial.transform import Rotation

import continuum
import fem
from continuum.arm.actuators import PneuNet
from continuum.arm.segment import Segment
from fem.meshing import pneunet_step
from fem.meshing.extrusion import FINENESS, Fineness, mesh_segment
from fem.meshing.mesh import RESOLUTIONS, SolidMesh
from fem.solving.adaptivity import Accuracy
from fem.solving.assembly import Rubber
from fem.solving.continuation import from_rest
from fem.solving.membranes import Winding
from fem.solving.solid import Loads, Solid, State

# 60 mm of three fibre-wound chambers under a 5 mm soft end, with one of them at 160 kPa.
_TRIAL = Segment.model_validate(
    {
        "length": "60 mm",
        "radius": "12.5 mm",
        "material": {"young": "240 kPa", "density": "1070 kg/m^3"},
        "chambers": {"count": 3, "radius": "3.5 mm", "offset": "7 mm", "max_pressure": "160 kPa"},
    }
)
_TRIAL_RUBBER = [Rubber(_TRIAL.solid.constants, 1070.0, tuple(Winding(i, 20e3) for i in range(3)))]
_TRIAL_LOADS = Loads(np.array([160e3, 0.0, 0.0]))
_DAMPED_ABOVE = 0.25  # of displacement gradient in one Newton step
_SOFT_END = 0.005
_EVEN = Fineness(10, 0.31, 0.31)  # even layers: 21,000 unknowns
_BARE = {
    "length": "60 mm",
    "radius": "12.5 mm",
    "material": {"name": "dragon-skin-10", "law": "yeoh"},
    "chambers": {"count": 3, "radius": "3.5 mm", "offset": "6.5 mm", "max_pressure": "44 kPa"}
    | {"fibres": False},
}
_FINGER = {  # FEM takes only the material and the pressure from it
    "length": f"{pneunet_step.FINGER.length} mm",
    "radius": "10 mm",
    "material": pneunet_step.MATERIAL,
    "chambers": {
        "count": 1,
        "radius": "4 mm",
        "offset": 0,
        "max_pressure": pneunet_step.MAX_PRESSURE,
    },
}

_TRAINING_ENDS = 37.0  # in the STIFF-FLOP log [s]


def _travel(solid: Solid, state: State) -> np.ndarray:
    """(3,) of the tip [mm]."""
    length = np.array([solid.mesh.length])
    return 1e3 * (
        solid.sections.poses(solid.positions(state), length)[0][0] - np.eye(3)[2] * length
    )


def _ours(mesh: SolidMesh, rubbers: list[Rubber], loads: Loads) -> tuple[int, np.ndarray]:
    solid = Solid(mesh, rubbers)
    reached = from_rest(solid, loads)
    if reached.load_factor < 1:
        raise continuum.ConvergenceError(f"stopped {reached.load_factor:.0%} of the way.")
    return solid.size, _travel(solid, reached.state)


def _plain_newton(mesh: SolidMesh, rubbers: list[Rubber], loads: Loads) -> tuple[int, np.ndarray]:
    """Eight even steps, with a new LU factorisation by MUMPS at every iteration.

    It shares our tangent for the fibres, and its largest steps are damped: it diverges otherwise.
    """
    solid = Solid(mesh, rubbers)
    state = solid.at_rest()
    for step in range(1, 9):
        now = Loads(loads.pressures * step / 8)
        first = np.linalg.norm(solid.residual(state, now))
        for _ in range(25):
            if np.linalg.norm(residual := solid.residual(state, now)) < 1e-6 * first:
                break
            solid.factorise(state, now, symmetric=False)
            newton = -solid.solve(residual)
            strain = np.abs(solid.mesh.gradients(solid.motion(newton))).max()
            state = solid.moved(state, newton * min(1, _DAMPED_ABOVE / strain), curved=False)
        else:
            raise continuum.ConvergenceError(f"plain Newton failed at step {step}.")
    return solid.size, _travel(solid, state)


def trial() -> None:
    """Our solver beside plain Newton, meshing included. The forms are compiled beforehand."""
    Solid(mesh_segment(_TRIAL, FINENESS["coarse"], _SOFT_END), _TRIAL_RUBBER)
    seconds = []
    for name, solver, fineness in (
        ("softarm", _ours, FINENESS["default"]),
        ("plain Newton", _plain_newton, _EVEN),
    ):
        start = time.process_time()
        mesh = mesh_segment(_TRIAL, fineness, _SOFT_END)
        size, travel = solver(mesh, _TRIAL_RUBBER, _TRIAL_LOADS)
        seconds.append(time.process_time() - start)
        print(
            f"{name}: {size} unknowns, tip travel {travel.round(3)} mm, {seconds[-1]:.1f} s of CPU"
        )
    print(f"{seconds[1] / seconds[0]:.1f} times faster")


def refinement() -> None:
    """Three bodies at full pressure, each on two or three meshes, with their estimated errors."""
    actuator = continuum.load_arm(continuum.example_file("actuator"))
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "finger.step")).write_bytes(pneunet_step.pneunet_step())
        cad = {"file": str(file), "base": [pneunet_step.FINGER.height / 2e3, 0, 0]}
        finger = continuum.Arm.model_validate(
            {"mount": "hanging", "segments": [_FINGER], "cad": cad}
        )
        bare = continuum.Arm.model_validate({"mount": "weightless", "segments": [_BARE]})
        for name, arm, meshes in (
            ("actuator", actuator, RESOLUTIONS),
            ("bare segment", bare, RESOLUTIONS[:2]),
            ("finger", finger, RESOLUTIONS[:2]),
        ):
            for mesh in meshes:
                start = time.process_time()
                found = fem.model(arm, mesh).solve(arm.limits * (np.arange(arm.channels) == 0))
                error = f"{found.mesh_error.relative:.1%}" if found.mesh_error else "not estimated"
                angle = np.degrees(found.backbone.bend_angle)
                print(
                    f"{name}, {mesh}: {angle:.1f} deg, error {error}, "
                    f"{found.unknowns} unknowns, {time.process_time() - start:.0f} s of CPU",
                    flush=True,
                )


def _degrees_curled(found: fem.Solution) -> float:
    """The tip's turn about x, which may pass half a circle."""
    tangents = found.backbone.rotations[:, :, 2]
    return float(np.degrees(np.unwrap(np.arctan2(-tangents[:, 1], tangents[:, 2]))[-1]))


def pneunet() -> None:
    """The example PneuNet at full pressure, and again on a mesh 1.5 times finer each way."""
    arm = continuum.load_arm(continuum.example_file("pneunet"))
    chambers, start = arm.segments[0].chambers, time.process_time()
    assert isinstance(chambers, PneuNet)
    model = fem.model(arm)
    found = model.solve(arm.limits)
    assert found.mesh_error
    print(
        f"default: {_degrees_curled(found):.1f} deg, estimated error "
        f"{found.mesh_error.relative:.1%}, penetration {found.penetration / chambers.wall:.2%} of "
        f"the wall, {found.unknowns} unknowns, {time.process_time() - start:.0f} s of CPU",
        flush=True,
    )
    model.accuracy = Accuracy(0.0, 0.0, found.unknowns + 1)  # so that it refines once more
    finer = model.solve(arm.limits)
    change = _degrees_curled(finer) / _degrees_curled(found) - 1
    print(f"finer: {_degrees_curled(finer):.1f} deg, {change:+.1%}, {finer.unknowns} unknowns")


def whole_arm() -> None:
    """The shipped three-segment arm under gravity, from rest to full pressure."""
    arm = continuum.load_arm(continuum.example_file())
    fem.model(arm, "coarse")
    for name, pattern in (("one chamber a segment", [1, 0, 0] * 3), ("every chamber", [1] * 9)):
        start = time.process_time()
        found = fem.model(arm).solve(arm.limits * pattern)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        seconds = time.process_time() - start
        print(f"{name}: tip {(found.tip * 1e3).round(2)} mm, {seconds:.0f} s, {peak:.2f} GB")
        print(f"  {found.unknowns} unknowns, {found.mesh_error}", flush=True)


def _plateaus(file: Path) -> np.ndarray:
    """A row for each held pressure: its time [s], gauge pressure [Pa] and the tip's turn [rad]."""
    (table,) = (value for key, value in scipy.io.loadmat(file).items() if key[0] != "_")
    pressures = (table[:, 1:4] - np.median(table[:100, 1:4], axis=0)).max(1) * 1e5
    base, tip = (Rotation.from_quat(table[:, at : at + 4], scalar_first=True) for at in (7, 14))
    relative = base.inv() * tip
    turns = (relative[:100].mean().inv() * relative).magnitude()
    edges = np.flatnonzero(np.diff(pressures > 15e3))
    rows = np.column_stack([table[:, 0], pressures, turns])
    held = [np.median(rows[(a + b) // 2 : b], axis=0) for a, b in edges.reshape(-1, 2)]
    return np.array(sorted(held, key=lambda row: row[1]))


def _turns(arm: continuum.Arm, young: float, pressures: np.ndarray, mesh: str) -> np.ndarray:
    (segment,) = arm.segments
    material = segment.solid.model_copy(update={"young": young})
    changed = (segment.model_copy(update={"material": material}),)
    solid = fem.model(arm.model_copy(update={"segments": changed}), mesh)
    return np.array([solid.solve([p, 0, 0]).backbone.bend_angle for p in pressures])


def stiff_flop() -> None:
    """FEM beside a real STIFF-FLOP segment (Sadati et al., TMTDyn), with only the modulus fitted.

    The tip's rotation from rest is compared, since it needs no frame and no marker offset.
    """
    if "SOFTARM_DATA" not in os.environ:
        raise SystemExit("Set SOFTARM_DATA to the folder that holds stiff-flop/.")
    folder = Path(os.environ["SOFTARM_DATA"]) / "stiff-flop"
    arm = continuum.load_arm(folder / "arm.toml")
    times, pressures, measured = _plateaus(folder / "NoLoad.mat").T
    training, young = times < _TRAINING_ENDS, arm.segments[0].solid.young
    for _ in range(2):  # the turn is nearly inverse to the modulus
        turns = _turns(arm, young, pressures[training], "coarse")
        young *= turns @ turns / (turns @ measured[training])
    turns = _turns(arm, young, pressures, "default")
    print(f"Young's modulus: {young / 1e3:.0f} kPa")
    for pressure, real, solved, fitted in zip(pressures, measured, turns, training, strict=True):
        angles = f"measured {np.degrees(real):.1f}, FEM {np.degrees(solved):.1f} deg"
        print(f"{pressure / 1e3:.0f} kPa: {angles}{' (fitted)' * bool(fitted)}")
    for name, rows in (("fitted", training), ("test", ~training)):
        print(f"{name}: {np.degrees(np.sqrt(np.mean((turns - measured)[rows] ** 2))):.1f} deg RMS")


if __name__ == "__main__":
    studies = {"trial": trial, "refinement": refinement, "arm": whole_arm, "stiff-flop": stiff_flop}
    studies |= {"pneunet": pneunet}
    parser = argparse.ArgumentParser(prog="python -m fem.benchmarks")
    parser.add_argument("study", choices=studies)
    studies[parser.parse_args().study]()
