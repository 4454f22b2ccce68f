"""What a body's mesh shows: its closed cavities, its base and its axis."""

import dataclasses
from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from continuum.errors import InputError
from fem.meshing.mesh import SolidMesh, surface_samples

_FLAT = 1e-4  # of the body's length: how far a node of the base may be from its plane
_TIER = 0.043  # of that length: cavities that are closer along the axis count as level
_MOST_TILT = np.radians(20)  # between a flat end's normal and the body's principal axis
_FIRST_ANGLE = np.radians(-7)  # cavities count from here, so that one on +x is surely first


class Frame(NamedTuple):
    """The base frame, in the CAD file's axes."""

    base: np.ndarray  # (3,) [m]
    axis: np.ndarray  # (3,)
    x_direction: np.ndarray  # (3,)

    def local(self, points: np.ndarray) -> np.ndarray:
        z = self.axis / np.linalg.norm(self.axis)
        y = np.cross(z, self.x_direction)
        y /= np.linalg.norm(y)
        return (points - self.base) @ np.column_stack([np.cross(y, z), y, z])


class Cavity(NamedTuple):
    faces: np.ndarray  # (k, 6)
    volume: float  # [m^3]
    centre: np.ndarray  # (3,) [m]


class Survey(NamedTuple):
    """`mesh` and `cavities` are in the base frame, and the cavities in the channels' order."""

    frame: Frame
    mesh: SolidMesh
    cavities: list[Cavity]
    volume: float  # of the rubber [m^3]
    centre: np.ndarray  # (3,): of the rubber [m]


def survey(body: SolidMesh, frame: Frame | None = None, flip: bool = False) -> Survey:
    """Stand a body on its base, and find its cavities. Without a `frame`, find that too."""
    if (count := _pieces(body.cells[:, 4:]).max() + 1) > 1:
        raise InputError(
            f"has {count} loose bodies, and must have one. Join them, or export only the rubber."
        )
    if not (cavities := _cavities(body)):
        raise InputError(
            "has no closed cavity for the pressure to act in. Plug each inlet in your CAD program: "
            "fill the mouth of the hole with a solid joined to the body, and export again."
        )
    frame = frame or _find_frame(body, cavities, flip)
    points = frame.local(body.points)
    length = float(points[:, 2].max())
    faces, _ = body.surface()
    level = np.abs(points[:, 2]) <= _FLAT * length
    base = faces[level[faces].all(1)]
    if not len(base) or points[:, 2].min() < -_FLAT * length:
        raise InputError(
            "has no flat end at the base and axis of the [cad] table. If the shape or the unit "
            "has changed, run softarm cad on it again."
        )
    held = np.zeros(points.shape, dtype=bool)
    points[base, 2], held[base] = 0.0, True
    cavities = _in_order([c._replace(centre=frame.local(c.centre)) for c in cavities], length)
    mesh = dataclasses.replace(
        body,
        points=points,
        walls=np.vstack([cavity.faces for cavity in cavities]),
        wall_chambers=np.repeat(np.arange(len(cavities)), [len(c.faces) for c in cavities]),
        held=held,
        stations=_stations(points, body.cells, length),
        length=length,
    )
    return Survey(frame, mesh, cavities, *_enclosed(points, faces))


def _pieces(nodes: np.ndarray) -> np.ndarray:
    """A label from 0 for each row of nodes. Rows that share a node get the same one."""
    count, width = nodes.shape
    links = (np.repeat(np.arange(count), width), count + nodes.ravel())
    graph = scipy.sparse.coo_array((np.ones(nodes.size), links), (links[1].max() + 1,) * 2)
    return np.unique(connected_components(graph, directed=False)[1][:count], return_inverse=True)[1]


def _enclosed(points: np.ndarray, faces: np.ndarray) -> tuple[float, np.ndarray]:
    """The volume within closed faces, negative if they face inward, and its centre."""
    origin = points[faces[0, 0]]
    at, normals = surface_samples(points - origin, faces)
    cones = (at * normals).sum(-1) / 3
    return float(cones.sum()), origin + 0.75 * np.tensordot(cones, at, 2) / cones.sum()


def _cavities(body: SolidMesh) -> list[Cavity]:
    faces, _ = body.surface()
    labels, cavities = _pieces(faces[:, 3:]), []
    for label in range(labels.max() + 1):
        volume, centre = _enclosed(body.points, faces[labels == label])
        if volume < 0:
            cavities.append(Cavity(faces[labels == label], -volume, centre))
    return cavities


def _in_order(cavities: list[Cavity], length: float) -> list[Cavity]:
    """By tiers from the base, then anticlockwise from +x, then outward."""
    cavities = sorted(cavities, key=lambda cavity: cavity.centre[2])
    x, y, z = np.array([cavity.centre for cavity in cavities]).T
    tiers = np.cumsum(np.diff(z, prepend=z[0]) > _TIER * length)
    angles, radii = (np.arctan2(y, x) - _FIRST_ANGLE) % (2 * np.pi), np.hypot(x, y)
    angles[radii < 0.003 * length] = -1
    return [cavities[i] for i in np.lexsort((radii, np.floor(angles / np.radians(5)), tiers))]


def _find_frame(body: SolidMesh, cavities: list[Cavity], flip: bool) -> Frame:
    faces, _ = body.surface()
    centre = _enclosed(body.points, faces)[1]
    at, normals = surface_samples(body.points - centre, faces)
    inertia = np.einsum("fq,fqi,fqj->ij", (at * normals).sum(-1), at, at)
    for principal in np.linalg.eigh(inertia)[1].T[::-1]:
        found = (_flat_end(body.points, faces, sign * principal) for sign in (1, -1))
        if ends := [end for end in found if end]:
            break
    else:
        raise InputError("has no flat end to be held by. Cut its base flat, across its length.")

    if flip and len(ends) == 1:
        raise InputError("has only one flat end, so --flip has no other to take as the base.")
    # The base is the larger end; of equal ones the more solid; then that nearer the CAD's origin.
    hollow = body.points[np.vstack([cavity.faces for cavity in cavities]).ravel()]
    areas = np.array([area for area, _, _ in ends])
    depths = np.array([((hollow - middle) @ inward).min() for _, middle, inward in ends])
    distances = [np.linalg.norm(middle) for _, middle, _ in ends]
    order = np.lexsort((distances, depths < 0.9 * depths.max(), areas < 0.95 * areas.max()))
    _, base, axis = ends[order[int(flip)]]

    # +x points at a cavity: the lowest that is off the axis, and of those the nearest the CAD's x.
    across = np.eye(3) - np.outer(axis, axis)
    length = ((body.points - base) @ axis).max()
    usual = across[0] if abs(axis[0]) < 0.9 else across[1]
    sides = [(across @ (c.centre - centre), (c.centre - base) @ axis) for c in cavities]
    sides = [(side, z) for side, z in sides if np.linalg.norm(side) > 3e-4 * length] or [(usual, 0)]
    lowest = min(z for _, z in sides)
    choices = [side / np.linalg.norm(side) for side, z in sides if z < lowest + _TIER * length]
    return Frame(base, axis, max(choices, key=lambda side: side @ usual))


def _flat_end(
    points: np.ndarray, faces: np.ndarray, outward: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray] | None:
    """The area, centre and inward normal of the largest flat face that the body could stand on."""
    at, normals = surface_samples(points, faces)
    areas = np.linalg.norm(normals.sum(1), axis=1)
    directions = normals.sum(1) / areas[:, None]
    length, best = np.ptp(points @ outward), None
    untried = directions @ outward > np.cos(_MOST_TILT)
    while untried.any():
        face = int((areas * untried).argmax())
        heights = points @ directions[face]
        flat = (heights[faces] > heights.max() - _FLAT * length / 2).all(1)
        untried &= directions @ directions[face] < 1 - 1e-9
        if flat.any() and (best is None or areas[flat].sum() > best[0]):
            weights, inward = np.linalg.norm(normals[flat], axis=-1), -normals[flat].sum((0, 1))
            middle = np.tensordot(weights, at[flat], 2) / weights.sum()
            best = float(weights.sum()), middle, inward / np.linalg.norm(inward)
    return best


def _stations(points: np.ndarray, cells: np.ndarray, length: float) -> np.ndarray:
    """Even heights, so far apart that the nodes around each fill whole cells."""
    spacing = 0.75 * np.ptp(points[cells, 2], axis=1).max()
    return np.linspace(0, length, int(np.clip(length / spacing, 2, 40)) + 1)
