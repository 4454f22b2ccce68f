"""The jobs that workers run. Each is handed its mesh, so workers need none of the user's files."""

import time
from typing import NamedTuple

import numpy as np
from mpi4py import MPI

from continuum.arm.description import GRAVITY
from continuum.surrogate.samples import HEIGHTS, PERTURBATION, ArmSamples, SegmentSamples
from fem.meshing.mesh import SolidMesh
from fem.solving.adaptivity import Accuracy, first_tolerance, refined
from fem.solving.assembly import Rubber
from fem.solving.continuation import Reached, follow
from fem.solving.mirror import solid_for
from fem.solving.solid import Loads

# The share of the way to which a limit is found. In a walk, another draw is cheaper than precision.
_INFLATION_STEP, _WALK_STEP, _VISIT_STEP = 0.02, 0.06, 4e-3


class Specimen(NamedTuple):
    """A body to sample, in a form that can be sent to a worker."""

    mesh: SolidMesh
    rubbers: list[Rubber]
    accuracy: Accuracy | None  # to which the mesh is refined for each sample


class Ranges(NamedTuple):
    """The most of each load that a segment is sampled under."""

    pressure: float  # [Pa]
    vacuum: float  # as a positive number [Pa]
    force: float  # [N]
    lever: float  # [m]
    buckling: float  # about the most that the segment stands of compression times height [N m]


class _Case(NamedTuple):
    """As in SegmentSamples."""

    pressures: np.ndarray
    gravity: np.ndarray = np.zeros(3)
    force: np.ndarray = np.zeros(3)
    lever: np.ndarray = np.zeros(3)

    def loads(self) -> Loads:
        return Loads(self.pressures, self.gravity, self.force, np.outer(self.force, self.lever))

    def toward(self, other: "_Case", share: float) -> "_Case":
        return _Case._make(a + share * (b - a) for a, b in zip(self, other, strict=True))


class _Walker:
    """A solid that goes from load to load on its starting mesh, and refines that at each stop."""

    def __init__(self, specimen: Specimen, like: Loads) -> None:
        """If the loads `like` these keep the mesh's plane of symmetry, all the others must."""
        self.solid = solid_for(specimen.mesh, specimen.rubbers, like, MPI.COMM_SELF)
        self.accuracy, self.heights = specimen.accuracy, specimen.mesh.length * np.array(HEIGHTS)
        self.here = Reached(self.solid.at_rest(), Loads(0 * like.pressures), 1.0)
        self.solid.factorise(*self.here[:2])
        self.found = refined(self.solid, self.here, None)  # at rest, any mesh is exact

    def go(self, loads: Loads, smallest_step: float) -> bool:
        """Whether it arrived. If not, `found` is where it gave way, and it goes on from before."""
        if not self.found.is_sound:
            self.solid.factorise(*self.here[:2])
        tolerance = first_tolerance(self.solid.mesh, self.accuracy)
        reached = follow(
            self.solid, *self.here[:2], loads, smallest_step=smallest_step, last_tolerance=tolerance
        )
        self.solid.factorise(*reached[:2])
        self.found = refined(self.solid, reached, self.accuracy)
        if self.found.is_sound:
            self.here = reached
        return self.found.is_sound

    def poses(self, near: Loads | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Positions (heights, 3) and the end's rotation: as found, or under nearby loads."""
        solid, (state, loads) = self.found.solid, self.found.reached[:2]
        nodes = solid.positions(state)
        if near:
            nodes = nodes + solid.motion(solid.response(state, loads, near))
        positions, rotations = solid.sections.poses(nodes, self.heights)
        return positions, rotations[-1]

    def sample(self, case: _Case, ranges: Ranges) -> list[np.ndarray]:
        """One row of SegmentSamples: the poses under `case`, and after a small step in each load.

        The steps go by the tangent stiffness, so they give the Jacobian with no further solves.
        """
        spans = {"pressures": ranges.pressure + ranges.vacuum, "force": ranges.force}
        spans |= {"lever": ranges.lever} if ranges.lever else {"gravity": GRAVITY}
        cases = [case] + [
            case._replace(**{name: getattr(case, name) + PERTURBATION * span * direction})
            for name, span in spans.items()
            for direction in np.eye(len(getattr(case, name)))
        ]
        rows = [(*each, *self.poses(each.loads())) for each in cases]
        return [np.array(column) for column in zip(*rows, strict=True)]


def _stacked(rows: list[list[np.ndarray]]) -> SegmentSamples:
    return SegmentSamples._make(map(np.array, zip(*rows, strict=True)))


def inflate(specimen: Specimen, ranges: Ranges, peak: tuple[float, ...]) -> SegmentSamples:
    """Go toward these pressures [Pa] with no other load, until they are reached or a limit is."""
    walker, rows = _Walker(specimen, Loads(np.array(peak))), []
    # A PneuNet changes its ways where its walls meet, and its short steps are the cheap ones.
    for share in np.linspace(0, 1, 9) if specimen.mesh.graded else (0.0, 0.4, 0.7, 1.0):
        arrived = walker.go(Loads(share * np.array(peak)), _INFLATION_STEP)
        rows.append(walker.sample(_Case(walker.found.reached.loads.pressures), ranges))
        if not arrived or not peak:
            break
    return _stacked(rows)


def wander(
    specimen: Specimen, ranges: Ranges, chambers: int, legs: int, seed: int
) -> SegmentSamples:
    """From rest through random loads, with a sample at the middle and the end of each leg."""
    walker, random = _Walker(specimen, Loads(np.zeros(chambers))), np.random.default_rng(seed)
    here = _Case(np.zeros(chambers))
    rows = [walker.sample(here, ranges)]
    for _ in range(legs):
        start, end = here, _draw(random, ranges, chambers, specimen.mesh)
        for share in (0.5, 1.0):
            if not walker.go(start.toward(end, share).loads(), _WALK_STEP):
                break
            here = start.toward(end, share)
            rows.append(walker.sample(here, ranges))
    return _stacked(rows)


def _draw(random: np.random.Generator, ranges: Ranges, chambers: int, mesh: SolidMesh) -> _Case:
    """Loads as the rest of an arm would put them on a segment, on any mount.

    They keep any plane of symmetry, which makes a solve several times cheaper. The response to
    sideways loads is then learned from the derivatives alone.
    """
    down, outward = random.normal(size=(2, 3)) * [mesh.mirror is None, 1, 1]
    down, outward = down / np.linalg.norm(down), outward / np.linalg.norm(outward)
    lever = ranges.lever * random.uniform(0.1, 1) * (outward + np.array([0, 0, 0.8])) / 1.5
    share = random.beta(1.2, 0.7)
    height = -down @ (lever + np.array([0, 0, 0.4 * mesh.length]))
    if share * ranges.force * height > ranges.buckling:
        down = -down
    pressures = (ranges.pressure + ranges.vacuum) * random.beta(0.6, 0.6, chambers) - ranges.vacuum
    return _Case(pressures, share * GRAVITY * down, share * ranges.force * down, lever)


def visit(specimen: Specimen, stops: np.ndarray, feeds: np.ndarray, weights: Loads) -> ArmSamples:
    """A whole arm under its `weights`, at each of (n, channels) pressures [Pa] in turn.

    `feeds` (chambers,) are their channels. Stops with no sound equilibrium are left out.
    """
    channels, clock = stops.shape[1], time.process_time()
    walker, rows = _Walker(specimen, weights), []
    for pressures in stops:
        if walker.go(weights._replace(pressures=pressures[feeds]), _VISIT_STEP):
            rows.append([*pressures, *walker.poses()[0][-1], time.process_time() - clock])
        clock = time.process_time()
    table = np.reshape(rows, (-1, channels + 4))
    return ArmSamples(table[:, :channels], table[:, channels:-1], table[:, -1])
