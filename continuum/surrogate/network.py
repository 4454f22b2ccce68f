"""The parameters theta of a learned law: of order one, and tied so that it has its symmetry."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax import Array

from continuum.arm.actuators import Chambers, HelicalCavities, PneuNet
from continuum.arm.composite import section_properties
from continuum.arm.description import Arm
from continuum.arm.section import Round
from continuum.arm.surrogate import chamber_shape
from continuum.rod.learned import Weights

_UNITS = 48  # with their mirror images and turned copies
_MOST_FREE_UNITS = 24
_TYPICAL_STRAIN = 0.15
_BRACED = 1.0  # in typical energies


class Network(NamedTuple):
    """I inputs: six strains, then each chamber's scaled force."""

    symmetries: Any  # (G, I, I)
    scale: Any  # (I,): a typical size of each input
    energy: Any  # (): a typical energy per length, for unit modulus [m^2]

    def weights(self, theta: Array) -> Weights:
        count = len(self.scale)
        linear, units = theta[: 6 * count].reshape(6, count), theta[6 * count :]
        linear = linear.at[:, :6].set((linear[:, :6] + linear[:, :6].T) / 2)
        linear = (self.symmetries[:, :6, :6].swapaxes(1, 2) @ linear @ self.symmetries).mean(0)
        units = units.reshape(-1, count + 4)
        inner = (units[:, :count] @ self.symmetries).reshape(-1, count) / self.scale
        rest = units[:, count:].at[:, -1].multiply(self.energy)
        units = jnp.hstack([inner, jnp.tile(rest, (len(self.symmetries), 1))])
        return Weights(
            (self.energy * linear / self.scale / self.scale[:6, None])[None], units[None]
        )


def network_for(arm: Arm, pressure: float) -> tuple[Network, np.ndarray, np.ndarray]:
    """For one segment sampled up to `pressure` [Pa]. Also the first theta, and its prior."""
    segment, symmetries = arm.chain[0], _symmetries(arm)
    section = section_properties(segment)
    strains = _TYPICAL_STRAIN * np.repeat([2 / segment.outer_radius, 1.0], 3)
    scale = np.append(strains, pressure * section.chamber_areas / segment.solid.young)
    network = Network(symmetries, scale, section.area * _TYPICAL_STRAIN**2)

    # Shear stays small, and so does twist without helical fibres. Only a CAD body, a taper or a
    # PneuNet, whose end cells hardly bend, changes much along its length.
    is_pneunet = isinstance(segment.chambers, PneuNet)
    place = 1.0 if arm.cad or segment.taper != 1 or is_pneunet else 0.2
    twist = 0.7 if any(isinstance(t, HelicalCavities) for t in segment.chamber_tables) else 0.1
    spread = np.array(
        [0.7, 0.7, twist, 0.1, 0.1, 0.7, *[1.0] * arm.channels, place, place, 1.0, 0.3]
    )
    count = min(-(-_UNITS // len(symmetries)), _MOST_FREE_UNITS)
    units = 0.7 * spread * np.random.default_rng(0).normal(size=(count, len(spread)))
    units[:, -1] = 0.0  # so the units add nothing at first
    linear = np.zeros((6, len(scale)))
    if is_pneunet:
        # A rod that buckles out of its plane of bending cannot be trained, so it starts stiff.
        linear[1, 1] = linear[2, 2] = _BRACED
    first = np.append(linear, units)
    return network, first, np.append(np.ones(6 * len(scale)), np.tile(spread, count))


def _symmetries(arm: Arm) -> np.ndarray:
    """(G, I, I): what each turn or mirror that maps the section onto itself does to the inputs."""
    segment = arm.chain[0]
    if arm.cad:
        return np.eye(6 + arm.channels)[None]
    chambers = np.exp(1j * np.array([angle for _, angle in segment.each_chamber]))
    layer = np.exp(1j * np.array([segment.limiting_layer.angle] if segment.limiting_layer else []))
    marks = chambers if len(chambers) else layer if len(layer) else 1j ** np.arange(4)
    corners = np.zeros(0) if type(segment.section) is Round else segment.outline @ [1, 1j]
    tables = [table for table, _ in segment.each_chamber]
    found = []
    for mirror in (1, -1):
        alike = np.array([[_shape(a, mirror) == _shape(b, 1) for a in tables] for b in tables])
        for turn in marks / marks[0] ** mirror:
            moves = _moves(chambers, turn, mirror) & alike.astype(bool)
            others = (_moves(each, turn, mirror).any(0).all() for each in (layer, corners))
            if moves.sum() == len(chambers) and all(others):
                cos, sin = turn.real, turn.imag
                space = np.array([[cos, -mirror * sin, 0], [sin, mirror * cos, 0], [0, 0, 1]])
                # Curvature is a rate of turning, so a mirror reverses it.
                found.append(scipy.linalg.block_diag(mirror * space, space, 1.0 * moves))
    return np.array(found)


def _moves(points: np.ndarray, turn: complex, mirror: int) -> np.ndarray:
    """(n, n): whether each of n complex points is the image of each, mirrored and then turned."""
    images = turn * (points if mirror == 1 else points.conj())
    return np.abs(images - points[:, None]) < 1e-6


def _shape(table: Chambers, mirror: int) -> dict[str, Any]:
    """A mirror turns a right-handed helix into a left-handed one."""
    shape = chamber_shape(table)
    if isinstance(table, HelicalCavities):
        shape["fibre_angles"] = sorted(mirror * angle for angle in table.fibre_angles)
    return shape
