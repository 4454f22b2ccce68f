"""Adaptive mesh refinement under one load, until the estimate of the tip's error holds.

    indicator   eta_K = mu V_K r_K(u) r_K(z)
    ratio       rho = sum(eta) on the finer mesh / sum(eta) on the coarser
    error       F |tip on the finer - tip on the coarser| rho / (1 - rho)

r_K is the Zienkiewicz-Zhu estimator on cell K: the distance of its strains from smooth ones, here
recovered by averaging at the nodes (OOF2 manual, ZZ_Estimator). u is the solution, z its response
to a force on the tip, mu the shear modulus and V_K the cell's volume. By reciprocity the tip's
error scales with the sum of these products, as in the dual-weighted residual method. The last line
is Richardson extrapolation (CRC encyclopedia, Richardson Extrapolation), with a safety factor F.

Each mesh starts from the equilibrium of the one before, so it takes only a few Newton steps.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.spatial.transform import Rotation

from fem.meshing.mesh import TETRAHEDRON_NODES, SolidMesh, inverted, products
from fem.meshing.refinement import refine
from fem.solution import ErrorEstimate
from fem.solving.continuation import EXACT, Reached, contact_in, correct, follow, from_rest
from fem.solving.solid import Loads, Solid, State

TOLERANCE = 0.03  # of the tip's motion. No answer with a larger estimate is given
MOST_UNKNOWNS = 300_000  # no larger mesh is refined again: the next would take over 5 GB
_MARKED = 0.6  # cells are split, worst first, until they hold this share of the indicators' sum
_LEAST_MARKED = 0.1  # of the cells, so that one more mesh is worth its solve
_LEAST_SHARE = 0.5  # of the load, for an error that is judged there to stand for the whole load's
_MOST_SOFTENING = 1.25  # of the arm from one mesh to the next, short of buckling or ballooning
# Of the length, on the last correction. What is left is far smaller. Sharp corners leave a graded
# mesh an error of a percent or two, and its iterations are dear.
_NEWTON_TOLERANCE, _GRADED_TOLERANCE = 2e-4, 1e-3
_SHORT_STEP = 0.7  # the most that one turns any cross-section [rad]

_SAFETY = 1.25  # the usual factor on a Richardson estimate
# The most of the error that a refinement is taken to leave. Split cells may gain almost nothing.
# A mesh that is 1.5 times finer all over converges to first order at least, which is the rate
# at a sharp inner corner. One that is graded toward its corners tends to second order, or 1 / 2.25.
_MOST_RATIO, _MOST_RATIO_REMESHED, _MOST_RATIO_GRADED = 0.95, 1 / 1.5, 0.5
_LEAST_MOTION = 0.02  # of the length: an arm that hardly moves is judged as if it moved this far


class Accuracy(NamedTuple):
    """Refinement stops at the aim, or at TOLERANCE once there are `enough` unknowns.

    Sharp inner corners converge so slowly that the aim may take millions.
    """

    of_motion: float  # the aim, as a share of the tip's motion
    of_length: float  # and of the arm's length
    enough: int
    once: bool = False  # refine once, with no estimate: for a graded mesh only

    def is_met(self, error: ErrorEstimate, solid: Solid) -> bool:
        """Whether refinement may stop at this solid, whose estimate is `error`."""
        if solid.size >= self.enough:
            return error.relative <= TOLERANCE
        return error.relative <= self.of_motion and error.tip <= self.of_length * solid.mesh.length


ACCURACIES = {
    "coarse": None,
    "default": Accuracy(0.01, 0.006, 50_000),
    "fine": Accuracy(0.003, 0.002, 250_000),
}
COARSE_WARNING = (
    "the coarse mesh is not refined, and its error is not estimated. That can be a third of the "
    "bend, so use the default mesh for a result that you rely on."
)


class Refined(NamedTuple):
    """An equilibrium on the last mesh of a refinement, and its estimated error."""

    solid: Solid  # with its tangent factorised
    reached: Reached  # short of the load, if a finer mesh could not bear it
    error: ErrorEstimate | None

    @property
    def is_sound(self) -> bool:
        """Whether it bears the whole load, clear of itself, with any estimate in TOLERANCE."""
        arrived = self.reached.load_factor == 1 and self.reached.contact is None
        return arrived and (self.error is None or self.error.relative <= TOLERANCE)


def refined(
    solid: Solid,
    reached: Reached,
    accuracy: Accuracy | None,
    progress: Callable[[float], None] = lambda _: None,
) -> Refined:
    """`reached` must be an equilibrium of `solid`, with its tangent factorised.

    With no `accuracy`, or short of its load, it is left as it is. The caller must check `is_sound`.
    """
    if not accuracy or reached.load_factor < 1:
        return Refined(solid, reached, None)
    loads, first_size = reached.loads, solid.size
    tolerance = _GRADED_TOLERANCE if solid.mesh.graded else _NEWTON_TOLERANCE
    here, error = assess(solid, reached.state, loads), None
    while True:
        finer, prolongation = _finer(solid, here.indicators)
        finer.has_touched |= solid.has_touched
        last = finer.last
        for guess in _guesses(solid, reached, finer, prolongation):
            state, stable, _ = correct(finer, guess, loads, tolerance)
            if state and stable:
                break
        if state and stable:
            further = Reached(state, loads, 1.0)
        elif error and error.relative <= TOLERANCE:
            break  # the aim is not worth the whole way from rest
        else:  # as for a much stretched wall, which splits badly
            start = last or (finer.at_rest(), Loads(0 * loads.pressures))
            finer.factorise(*start)
            further = follow(
                finer, *start, loads, last_tolerance=first_tolerance(finer.mesh, accuracy)
            )

        if further.load_factor < 1:
            finer.factorise(further.state, further.loads)
            error = None if error else _error_before_a_wrinkle(solid, finer, further)
            if error and error.relative <= TOLERANCE:
                break
            return Refined(finer, further, None)
        if (contact := contact_in(finer, further.state)) is not None:
            reached, error = reached._replace(contact=contact), None
            break
        finer.last = further[:2] if finer.mesh.graded else None
        if accuracy.once:
            return Refined(finer, further, None)

        there = assess(finer, further.state, loads)
        # A straight column's tip says nothing of the mesh that holds it up, but its softness does.
        # A graded mesh is fine from the start, and its softness jumps as points of contact let go.
        steady = finer.mesh.graded or there.compliance < _MOST_SOFTENING * here.compliance
        error = richardson_errors(here, there, finer.mesh)[1]
        solid, reached, here = finer, further, there
        if (steady and accuracy.is_met(error, solid)) or solid.size > MOST_UNKNOWNS:
            if solid.mesh.graded:  # its last tangent is near enough
                return Refined(solid, reached, error)
            break
        progress(math.log(solid.size / first_size) / math.log(MOST_UNKNOWNS / first_size))
    solid.factorise(reached.state, loads)
    return Refined(solid, reached, error)


def first_tolerance(mesh: SolidMesh, accuracy: Accuracy | None) -> float:
    """For `follow` on the starting mesh, whose answer may be only the next one's guess."""
    return _GRADED_TOLERANCE if accuracy and mesh.graded else EXACT


def _finer(solid: Solid, indicators: np.ndarray) -> tuple[Solid, scipy.sparse.csr_array]:
    """The next solid, and the prolongation to it. One that is drawn afresh serves every load."""
    if solid.finer:
        return solid.finer
    mesh, prolongation = refine(solid.mesh, _marked(indicators))
    found = type(solid)(mesh, solid.rubbers, comm=solid.comm), prolongation
    solid.finer = found if mesh.remesh else None
    return found


def _guesses(
    solid: Solid, reached: Reached, finer: Solid, prolongation: scipy.sparse.csr_array
) -> Iterator[State]:
    """For the equilibrium of `finer`, best first.

    A short step from its own last one knows which fibres are slack and which walls press.
    """
    last, finer.last = finer.last, None
    if last:
        step = finer.response(*last, reached.loads)
        spins = finer.sections.spins(finer.positions(last[0]), finer.motion(step))
        if np.linalg.norm(spins, axis=1).max() < _SHORT_STEP:
            yield finer.moved(last[0], step)
    guess = finer.state_from(prolongation @ solid.nodal(reached.state), reached.state.rotations)
    if finer.has_touched:
        guess = finer.with_contacts(guess)
    yield _with_linear_tension(finer, guess, reached.loads) if finer.mesh.remesh else guess


def _error_before_a_wrinkle(solid: Solid, finer: Solid, stopped: Reached) -> ErrorEstimate | None:
    """The error of `solid`, judged at the lower load where `finer` stopped, if it only wrinkled.

    Small enough cells let a squeezed membrane wrinkle and a sharp corner crease, which hardly moves
    the arm. Near buckling or ballooning, the whole arm is far softer on the finer mesh.
    """
    if stopped.load_factor < _LEAST_SHARE or stopped.contact is not None:
        return None
    back = from_rest(solid, stopped.loads)
    solid.factorise(back.state, back.loads)
    coarse, fine = assess(solid, *back[:2]), assess(finer, *stopped[:2])
    if back.load_factor < 1 or fine.compliance > _MOST_SOFTENING * coarse.compliance:
        return None
    tip, angle, relative = richardson_errors(coarse, fine, finer.mesh)[0]
    return ErrorEstimate(tip / stopped.load_factor, angle / stopped.load_factor, relative)


def _with_linear_tension(solid: Solid, state: State, loads: Loads) -> State:
    """Interpolation strains stiff fibres wildly, so the first tangent takes linear theory's."""
    rest, unloaded = solid.at_rest(), Loads(0 * loads.pressures)
    if not any(rubber.windings for rubber in solid.rubbers):  # a layer's own tension is slight
        return state._replace(before=rest.before, step=rest.step)
    solid.factorise(rest, unloaded)
    linear = solid.moved(rest, solid.response(rest, unloaded, loads), curved=False)
    return state._replace(before=linear.before, step=linear.step)


def _marked(indicators: np.ndarray) -> np.ndarray:
    """Bulk marking (Dörfler)."""
    order = np.argsort(-indicators, kind="stable")
    count = np.searchsorted(np.cumsum(indicators[order]), _MARKED * indicators.sum())
    return order[: max(int(count), math.ceil(_LEAST_MARKED * len(order)))]


class Assessment(NamedTuple):
    """What one mesh says of the tip, and of its own error."""

    tip: np.ndarray  # (3,) [m]
    rotation: Rotation  # there, with its twist
    turn: float  # the sum of the turns from the base to there, which may pass half a circle [rad]
    compliance: float  # the most that a force on the tip moves it [m/N]
    indicators: np.ndarray  # (cells,)


def assess(solid: Solid, state: State, loads: Loads) -> Assessment:
    """The tangent must be factorised at `state`, or near it."""
    mesh, positions = solid.mesh, solid.positions(state)
    determinants, inverses = inverted(mesh.derivatives(mesh.points, TETRAHEDRON_NODES))

    def gradients(field: np.ndarray) -> np.ndarray:
        """(cells, 10, 3, 3), at each cell's nodes."""
        return products(mesh.derivatives(field, TETRAHEDRON_NODES), inverses)

    deformation = gradients(positions).swapaxes(2, 3)
    primal = _recovery_error(mesh, products(deformation, deformation.swapaxes(2, 3)) / 2)
    pushed = (loads._replace(tip_force=loads.tip_force + newton) for newton in np.eye(3))
    responses = [solid.motion(solid.response(state, loads, each)) for each in pushed]
    dual = sum(_recovery_error(mesh, products(deformation, gradients(each))) for each in responses)
    moduli = np.array([rubber.shear_modulus for rubber in solid.rubbers])[mesh.cell_rubbers]
    indicators = moduli * determinants.mean(1) * np.sqrt(primal * dual)

    axis, matrices = solid.sections.poses(positions, np.append(mesh.stations, mesh.length))
    rotations = Rotation.from_matrix(matrices)
    turn = np.linalg.norm((rotations[1:] * rotations[:-1].inv()).as_rotvec().sum(0))
    compliance = np.linalg.norm([solid.sections.centres(motion)[-1] for motion in responses], 2)
    return Assessment(axis[-1], rotations[-1], float(turn), float(compliance), indicators)


def _recovery_error(mesh: SolidMesh, strains: np.ndarray) -> np.ndarray:
    """(cells,): the squared distance of (cells, 10, 3, 3) strains from their mean at each node."""
    values = (strains + strains.swapaxes(2, 3)).reshape(-1, 9)
    nodes = mesh.unbonded()[0].ravel()  # strain does jump from one material to another
    gather = scipy.sparse.csr_array((np.ones(len(nodes)), (nodes, np.arange(len(nodes)))))
    means = gather @ values / gather.sum(1)[:, None]
    return ((values - means[nodes]) ** 2).reshape(len(mesh.cells), -1).sum(1)


def richardson_errors(
    coarse: Assessment, fine: Assessment, mesh: SolidMesh
) -> tuple[ErrorEstimate, ErrorEstimate]:
    """The estimated errors of a mesh and of its refinement, which is `mesh`."""
    before, after = float(coarse.indicators.sum()), float(fine.indicators.sum())
    remeshed = _MOST_RATIO_GRADED if mesh.graded else _MOST_RATIO_REMESHED
    most = remeshed if mesh.remesh else _MOST_RATIO
    ratio = min(after / before if before else 0.0, most)
    factor, length = _SAFETY / (1 - ratio), mesh.length
    shift = float(factor * np.linalg.norm(fine.tip - coarse.tip))
    turn = float(factor * (fine.rotation * coarse.rotation.inv()).magnitude())
    # An arc's tip moves by half its length for each radian, which makes turns and shifts alike.
    motion = max(
        float(np.linalg.norm(fine.tip - [0, 0, length])),
        fine.turn * length / 2,
        _LEAST_MOTION * length,
    )
    whole = ErrorEstimate(shift, turn, float(max(shift, turn * length / 2) / motion))
    return whole, ErrorEstimate._make(ratio * part for part in whole)
