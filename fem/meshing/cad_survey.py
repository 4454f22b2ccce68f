"""What a body's mesh shows: its closed cavities, its axis, and a flat end to hold it by.

In the search for an end, `faces` (f, 6) are the body's outer ones, without those of its cavities.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from continuum.errors import InputError, warn
from fem.meshing.cad_bodies import Body
from fem.meshing.mesh import SolidMesh, connected_labels, find_faces, surface_samples

_FLAT = 1e-4  # of the body's length: a node so near the base's plane is put on it
_TIER = 0.043  # of that length: cavities that are closer along the axis count as level
_ON_THE_AXIS = 0.003  # of that length: a cavity so near the axis has no angle, and counts first
_LEVEL = 0.002  # of that length: sides that reach out so nearly as far share a limiting layer
_SAME_AREA, _SAME_DEPTH = 0.95, 0.9  # two ends within these ratios tie, as meshing blurs both
_FIRST_ANGLE = np.radians(-7)  # cavities count from here, so that one on +x is surely first

_COPLANAR = 1e-4  # the most between the normals of faces in one plane [rad]
# A scanned or remeshed end is rough. It may be this deep, by the lesser of width and length.
_ROUGH_OF_WIDTH, _ROUGH_OF_LENGTH = 0.1, 0.03
_FACING = np.cos(np.radians(40))  # a face of a rough end tilts less than this, and a chamfer more
_MEAN_FACING = np.cos(np.radians(17))  # and on average less than this, which a dome does not
_MOST_TILT = np.radians(20)  # between a flat end's normal and the body's principal axis
_MOST_PATCHES = 60  # that are tried as an end, largest first. Bellows have two for each fold
_STUB, _STUB_AREAS = 0.2, 2  # a stub is shorter than this share, on a face so many times its own
_ALONG = np.cos(np.radians(45))  # a face whose normal has more than this along the axis is no side
_DOWN = np.array([0.0, 0.0, -1.0])


class Frame(NamedTuple):
    """The base frame, in the CAD file's axes."""

    base: np.ndarray  # (3,) [m]
    axis: np.ndarray  # (3,)
    x_direction: np.ndarray  # (3,)

    def local(self, points: np.ndarray) -> np.ndarray:
        """(..., 3) points of the CAD file, in the base frame [m]."""
        z = self.axis / np.linalg.norm(self.axis)
        y = np.cross(z, self.x_direction)
        y /= np.linalg.norm(y)
        return (points - self.base) @ np.column_stack([np.cross(y, z), y, z])


class Cavity(NamedTuple):
    """A closed hollow, which becomes a chamber."""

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
    bodies: tuple[Body, ...] = ()  # as the file has them, in the base frame and in SI


def survey(body: SolidMesh, frame: Frame | None = None, flip: bool = False) -> Survey:
    """Stand a body on its base, and find its cavities. Without a `frame`, find that too."""
    if (count := connected_labels(body.cells[:, 4:]).max() + 1) > 1:
        raise InputError(
            f"has {count} loose bodies, and they must all be bonded. Make them touch, and in a "
            "mesh share their nodes, or export only the rubber."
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
    base = base_faces(points, _skin(faces, cavities))
    held = np.zeros(points.shape, dtype=bool)
    held[base] = True
    points[held[:, 2] & (np.abs(points[:, 2]) <= _FLAT * length), 2] = 0.0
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


def _enclosed(points: np.ndarray, faces: np.ndarray) -> tuple[float, np.ndarray]:
    """The volume within closed faces, negative if they face inward, and its centre."""
    origin = points[faces[0, 0]]
    at, normals = surface_samples(points - origin, faces)
    cones = (at * normals).sum(-1) / 3
    return float(cones.sum()), origin + 0.75 * np.tensordot(cones, at, 2) / cones.sum()


def _cavities(body: SolidMesh) -> list[Cavity]:
    faces, _ = body.surface()
    labels, cavities = connected_labels(faces[:, 3:]), []
    for label in range(labels.max() + 1):
        volume, centre = _enclosed(body.points, faces[labels == label])
        if volume < 0:
            cavities.append(Cavity(faces[labels == label], -volume, centre))
    return cavities


def _skin(faces: np.ndarray, cavities: list[Cavity]) -> np.ndarray:
    """The boundary's faces that line no cavity."""
    return faces[~np.isin(faces[:, 3], np.vstack([cavity.faces for cavity in cavities]))]


def _in_order(cavities: list[Cavity], length: float) -> list[Cavity]:
    """By tiers from the base, then anticlockwise from +x, then outward."""
    cavities = sorted(cavities, key=lambda cavity: cavity.centre[2])
    x, y, z = np.array([cavity.centre for cavity in cavities]).T
    tiers = np.cumsum(np.diff(z, prepend=z[0]) > _TIER * length)
    angles, radii = (np.arctan2(y, x) - _FIRST_ANGLE) % (2 * np.pi), np.hypot(x, y)
    angles[radii < _ON_THE_AXIS * length] = -1
    return [cavities[i] for i in np.lexsort((radii, np.floor(angles / np.radians(5)), tiers))]


def _find_frame(body: SolidMesh, cavities: list[Cavity], flip: bool) -> Frame:
    faces, _ = body.surface()
    centre, skin = _enclosed(body.points, faces)[1], _skin(faces, cavities)
    at, normals = surface_samples(body.points - centre, faces)
    inertia = np.einsum("fq,fqi,fqj->ij", (at * normals).sum(-1), at, at)
    for principal in np.linalg.eigh(inertia)[1].T[::-1]:
        found = (flat_end(body.points, skin, sign * principal) for sign in (1, -1))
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
    smaller, thinner = areas < _SAME_AREA * areas.max(), depths < _SAME_DEPTH * depths.max()
    order = np.lexsort((distances, thinner, smaller))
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


def _stations(points: np.ndarray, cells: np.ndarray, length: float) -> np.ndarray:
    """Even heights, so far apart that the nodes around each fill whole cells."""
    spacing = 0.75 * np.ptp(points[cells, 2], axis=1).max()
    return np.linspace(0, length, int(np.clip(length / spacing, 2, 40)) + 1)


def base_faces(points: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """The faces that are held, for points in the base frame."""
    base = _end_faces(points, faces, _DOWN)
    if base is None or abs(points[:, 2].min()) > _roughness_allowed(points, _DOWN) / 4:
        raise InputError(
            "has no flat end at the base and axis of the [cad] table. If the shape or the unit "
            "has changed, run softarm cad on it again."
        )
    _warn_of_a_stub(points, faces, base)
    return base


def layer_faces(mesh: SolidMesh, angle: float, span: float) -> np.ndarray:
    """(j, 6): the outer faces under a limiting layer that faces `angle` from +x [rad].

    Of the surfaces that face within half the `span` [rad] of that, it covers the largest, and any
    that are level with it. So it lies on a whole flat side, or on an arc of a round one.
    """
    faces, _ = mesh.surface()
    faces = faces[find_faces(faces[:, :3], mesh.walls) < 0]
    areas, normals = _areas_and_normals(mesh.points, faces)
    turns = np.angle(normals[:, :2] @ [1, 1j] * np.exp(-1j * angle))
    facing = (np.abs(turns) < span / 2 - _COPLANAR) & (np.abs(normals[:, 2]) < _ALONG)
    if not facing.any():
        raise InputError(
            f"no side of the body faces within {np.degrees(span / 2):g} deg of the limiting "
            f"layer's angle, {np.degrees(angle):g} deg from +x toward +y. Correct that angle."
        )
    faces, patches = faces[facing], connected_labels(faces[facing, 3:])
    reaches = np.full(patches.max() + 1, -np.inf)
    outward = mesh.points[faces, :2] @ [np.cos(angle), np.sin(angle)]
    np.maximum.at(reaches, patches, outward.max(1))
    level = reaches[np.bincount(patches, areas[facing]).argmax()]
    return faces[np.abs(reaches[patches] - level) < _LEVEL * mesh.length]


def flat_end(
    points: np.ndarray, faces: np.ndarray, outward: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray] | None:
    """The area, centre and inward normal of the largest end that the body could stand on."""
    facing = faces[_areas_and_normals(points, faces)[1] @ outward > _FACING]
    patches, ends = connected_labels(facing[:, 3:]) if len(facing) else np.zeros(0, dtype=int), []
    sizes = np.bincount(patches, _areas_and_normals(points, facing)[0])
    for patch in np.argsort(-sizes)[:_MOST_PATCHES]:
        normal = _normal_of_end(points, faces, facing[patches == patch])
        end = _end_faces(points, faces, normal) if normal @ outward > np.cos(_MOST_TILT) else None
        if end is not None and np.isin(facing[patches == patch, 3:], end).any():
            at, normals = surface_samples(points, end)
            weights = normals @ normal
            middle = np.tensordot(weights, at, 2) / weights.sum()
            middle += normal * ((points - middle) @ normal).max()
            ends.append((float(weights.sum()), middle, -normal))
    return max(ends, key=lambda end: end[0], default=None)


def _normal_of_end(points: np.ndarray, faces: np.ndarray, patch: np.ndarray) -> np.ndarray:
    """(3,) outward, for a `patch` of the body's `faces`."""
    areas, normals = _areas_and_normals(points, patch)
    usual = np.quantile(normals, 0.5, axis=0, weights=areas, method="inverted_cdf")
    alike = np.linalg.norm(normals - usual, axis=1) < _COPLANAR
    is_plane = areas[alike].sum() > areas.sum() / 2
    normal = (areas * (alike | (not is_plane))) @ normals
    normal /= np.linalg.norm(normal)
    if is_plane:
        return normal
    # Roughness leaves the normal in doubt. The line that the sides run along may settle it.
    uncertainty = np.ptp(points[patch] @ normal) / np.sqrt(areas.sum())
    areas, normals = _areas_and_normals(points, faces)
    areas *= np.abs(normals @ normal) < np.sin(_MOST_TILT)
    along = np.linalg.eigh(normals.T * areas @ normals)[1][:, 0]
    along *= np.sign(along @ normal)
    return along if np.linalg.norm(along - normal) < uncertainty else normal


def _end_faces(points: np.ndarray, faces: np.ndarray, outward: np.ndarray) -> np.ndarray | None:
    """The faces of the body's end in a direction (3,), or None if that end is not nearly flat."""
    areas, normals = _areas_and_normals(points, faces)
    cosines, heights = normals @ outward, points @ outward
    near = (heights[faces] >= heights.max() - _roughness_allowed(points, outward)).all(1)
    facing = cosines > _FACING
    end = near & facing
    if not end.any() or np.average(cosines[end], weights=areas[end]) < _MEAN_FACING:
        return None
    # Where most of the same surface lies deeper, this is only the top of a bulge.
    patches = connected_labels(faces[facing, 3:])
    joined = np.isin(patches, patches[end[facing]])
    return faces[end] if areas[end].sum() > areas[facing][joined].sum() / 2 else None


def _roughness_allowed(points: np.ndarray, axis: np.ndarray) -> float:
    """How deep the hollows of an end across this axis may be [m]."""
    across = np.cross(points - points.mean(0), axis)
    width = 2 * np.linalg.norm(across, axis=1).max()
    return float(min(_ROUGH_OF_WIDTH * width, _ROUGH_OF_LENGTH * np.ptp(points @ axis)))


def _warn_of_a_stub(points: np.ndarray, faces: np.ndarray, base: np.ndarray) -> None:
    """A neck may be meant as the mount, and a hose stub is not. The shape cannot tell which."""
    areas, normals = _areas_and_normals(points, faces)
    held = _areas_and_normals(points, base)[0].sum()
    low = points[faces, 2].max(1) < _STUB * points[:, 2].max()
    free = areas[low & (normals @ _DOWN > _FACING)].sum() - held
    if free > _STUB_AREAS * held:
        warn(
            f"the body is held by {held * 1e6:.3g} mm² alone, which stands out from a face of "
            f"{free * 1e6:.3g} mm². If that is a hose stub, remove it and cut the base flat."
        )


def _areas_and_normals(points: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of each face: (f,) [m^2], and (f, 3) of unit length, out of the rubber."""
    vectors = surface_samples(points, faces)[1].sum(1)
    areas = np.linalg.norm(vectors, axis=1)
    return areas, vectors / areas[:, None]
