"""An arm file as a solid: each cross-section is meshed in curved triangles, and extruded.

The layers are thin only near the plates. Little changes along a segment, so long cells lose
little, and save most of the unknowns.
"""

import dataclasses
import functools
import math
from typing import NamedTuple

import numpy as np

from continuum.arm.actuators import Cavities, PneuNet
from continuum.arm.description import Arm
from continuum.arm.segment import Segment
from fem.meshing.extrusion_section import SOLID, SPINE, SectionMesh, mesh_section
from fem.meshing.mesh import (
    TETRAHEDRON_EDGES,
    TRIANGLE_EDGES,
    Lid,
    Plate,
    SolidMesh,
    surface_samples,
)
from fem.meshing.pneunet import mesh_pneunet

_FINER = 1.5  # from one mesh to the next, in each direction


class Fineness(NamedTuple):
    """How finely a segment is meshed, across and along it."""

    edges_a_circle: int
    first_layer: float  # in segment radii
    longest_layer: float
    more_edges: float = 1.0  # a factor on the edges, after thin walls have had their say
    bricks: float = 1.0  # a factor on a PneuNet's, each way

    def finer(self) -> "Fineness":
        """For the next mesh of a refinement."""
        edges, first, longest, more, bricks = self
        return Fineness(edges, first / _FINER, longest / _FINER, more * _FINER, bricks)


FINENESS = {
    "coarse": Fineness(6, 0.3, 1.3, bricks=0.85),
    "default": Fineness(8, 0.12, 0.75),
    "fine": Fineness(12, 0.08, 0.5, bricks=1.25),
}
_GROWTH = 2.5  # from one layer to the next
_LONGEST, _MOST_LAYERS = 6, 300  # radii; and a bound on the cost of a thread
_MOST_EDGES = 48
_SOUND_QUALITY = 0.25  # a scaled Jacobian, well over the least that is accepted
# A winding has no bending stiffness here, so on more edges than this a squeezed one wrinkles, as a
# real one does not. On the shipped actuator, sixteen would move the tip by 0.3% of its travel.
_WOUND_EDGES = 12


def mesh_arm(arm: Arm, fineness: Fineness) -> SolidMesh:
    """The soft parts, unconnected but for the rigid plates between them."""
    meshed = functools.cache(lambda segment: mesh_segment(segment, fineness))
    starts = np.cumsum([0] + [segment.length + segment.cap.length for segment in arm.chain])
    parts = [meshed(segment) for segment in arm.chain]
    first_nodes = np.cumsum([0] + [len(part.points) for part in parts])
    first_chambers = np.cumsum([0] + [segment.chamber_count for segment in arm.chain])

    def lids(index: int, side: int) -> list[Lid]:
        """Those at the far end of a segment (side 1), or at its base (side -1)."""
        height = starts[index] + (side > 0) * arm.chain[index].length
        scale, first = arm.chain[index].taper if side > 0 else 1.0, first_chambers[index]
        return [
            Lid(first + chamber, side * scale**2 * area, np.append(scale * centre[:2], height))
            for chamber, area, centre in parts[index].plates[0].lids
        ]

    plates = []
    for index, (segment, part) in enumerate(zip(arm.chain, parts, strict=True)):
        nodes, covers = [part.plates[0].nodes + first_nodes[index]], lids(index, 1)
        if index + 1 < len(parts):
            nodes.append(np.flatnonzero(parts[index + 1].held[:, 0]) + first_nodes[index + 1])
            covers += lids(index + 1, -1)
        centre = np.array([0, 0, starts[index + 1] - segment.cap.length / 2])
        plates.append(Plate(np.concatenate(nodes), tuple(covers), segment.cap.mass, centre))

    def joined(field: str, offsets: np.ndarray) -> np.ndarray:
        return np.concatenate([getattr(p, field) + o for p, o in zip(parts, offsets, strict=False)])

    # Fibres and layers need cells in line with them. On split cells they lock, and then wrinkle.
    lined = any(segment.limiting_layer or _wound(segment) for segment in arm.chain)
    lined |= any(part.graded for part in parts)
    points = joined("points", np.outer(starts, [0, 0, 1]))
    for segment, part, first in zip(arm.chain, parts, first_nodes, strict=False):
        scales = 1 + (segment.taper - 1) * part.points[:, 2:] / segment.length
        points[first : first + len(scales), :2] *= scales
    return SolidMesh(
        points=points,
        cells=joined("cells", first_nodes),
        cell_segments=joined("cell_segments", np.arange(len(parts))),
        walls=joined("walls", first_nodes),
        wall_chambers=joined("wall_chambers", first_chambers),
        held=np.repeat(points[:, 2:] == 0, 3, axis=1),
        stations=np.unique(joined("stations", starts).round(12)),
        length=arm.length,
        plates=tuple(plates),
        layer=joined("layer", first_nodes),
        remesh=functools.partial(mesh_arm, arm, fineness.finer()) if lined else None,
        cell_bodies=np.concatenate([part.cell_rubbers for part in parts]),
        graded=all(part.graded for part in parts),
        mirror=None if any(p.mirror is None for p in parts) else joined("mirror", first_nodes),
    )


def _wound(segment: Segment) -> list[Cavities]:
    """Its tables of chambers that have fibres."""
    return [each for each in segment.chamber_tables if isinstance(each, Cavities) and each.fibres]


def mesh_segment(segment: Segment, fineness: Fineness, soft_end: float = 0.0) -> SolidMesh:
    """Clamped at z = 0, with the section of its base all along: `mesh_arm` tapers it.

    It ends in a rigid plate, or else in `soft_end` [m] of solid rubber.
    """
    if isinstance(segment.chambers, PneuNet):
        return mesh_pneunet(segment, fineness.bricks * fineness.more_edges)
    heights = _tapered_layers(segment, fineness)
    hollow_layers = len(heights) - 1
    if soft_end:
        beyond = _layers(soft_end, segment.outer_radius, fineness)[1:]
        heights = np.append(heights, segment.length + beyond)

    def soundly(edges: int) -> tuple[int, SolidMesh]:
        """Across a thin wall, a long curved edge folds its cell. Shorter ones bulge less."""
        while True:
            mesh = extrude(mesh_section(segment, edges), heights, hollow_layers)
            if mesh.quality() > _SOUND_QUALITY or edges >= _MOST_EDGES:
                return edges, mesh
            edges = math.ceil(1.2 * edges)

    edges, mesh = soundly(fineness.edges_a_circle)
    wanted = round(edges * fineness.more_edges)
    if any(not chambers.sector for chambers in _wound(segment)):
        wanted = min(wanted, _WOUND_EDGES)
    return soundly(wanted)[1] if wanted > edges else mesh


def _tapered_layers(segment: Segment, fineness: Fineness) -> np.ndarray:
    """Heights [m], whose spacing keeps in proportion to the section's size."""
    length, taper = segment.length, segment.taper
    if math.isclose(taper, 1):
        return _layers(length, segment.outer_radius, fineness)
    # A cylinder of the logarithmic mean radius is as many radii long.
    even = _layers(length, segment.outer_radius * (taper - 1) / math.log(taper), fineness)
    return length * (taper ** (even / length) - 1) / (taper - 1)


def _layers(length: float, radius: float, fineness: Fineness) -> np.ndarray:
    # A slender segment needs few layers to follow a bend, but cells much longer than it is wide are
    # too stiff, and would hold up a column that buckles.
    scale = max(radius, min(length / 17, _LONGEST * radius), length / _MOST_LAYERS)
    longest = fineness.longest_layer * scale
    half = [fineness.first_layer * radius]
    while 2 * sum(half) + (middle := min(half[-1] * _GROWTH, longest)) < length:
        half.append(middle)
    sizes = half + [middle] * (2 * sum(half) < length) + half[::-1]
    return np.append(0, np.cumsum(sizes)) / sum(sizes) * length


def extrude(section: SectionMesh, heights: np.ndarray, hollow_layers: int) -> SolidMesh:
    """Between `heights` [m]. Past the first `hollow_layers`, the chambers are filled in."""
    count = len(section.points)
    planes = np.interp(np.arange(2 * len(heights) - 1) / 2, np.arange(len(heights)), heights)
    middle: dict[tuple[int, int], int] = {}
    for triangle in section.triangles.tolist():
        middle |= {(corner, corner): corner for corner in triangle[:3]}
        for (a, b), node in zip(TRIANGLE_EDGES, triangle[3:], strict=True):
            middle[triangle[a], triangle[b]] = middle[triangle[b], triangle[a]] = node

    # Splitting each prism by the order of its corners makes neighbours agree on their diagonals.
    split = []
    for a, b, c in np.sort(section.triangles[:, :3]).tolist():
        ladder = [(a, 0), (b, 0), (c, 0), (a, 2), (b, 2), (c, 2)]
        (bx, by), (cx, cy) = section.points[[b, c]] - section.points[a]
        for start in range(3):
            corners = ladder[start : start + 4]
            if bx * cy < by * cx:
                corners[:2] = corners[1::-1]
            pairs = [(i, i) for i in range(4)] + TETRAHEDRON_EDGES.tolist()
            ends = [(*corners[i], *corners[j]) for i, j in pairs]
            split.append([(middle[p, q], (low + high) // 2) for p, low, q, high in ends])
    places, levels = np.moveaxis(np.array(split), -1, 0)
    regions = np.repeat(section.regions, 3)
    layers, bodies = [], []
    for layer in range(len(heights) - 1):
        filled = np.isin(regions, [SOLID, SPINE]) | (layer >= hollow_layers)
        layers.append((places + (levels + 2 * layer) * count)[filled])
        bodies.append(regions[filled] == SPINE)
    used, cells = np.unique(np.vstack(layers), return_inverse=True)
    plane, place = np.divmod(used, count)
    points = np.column_stack([section.points[place], planes[plane]])

    cells, none = cells.reshape(-1, 10), np.zeros(0, dtype=int)
    held = np.repeat(plane[:, None] == 0, 3, axis=1)
    mesh = SolidMesh(points, cells, 0 * cells[:, 0], none, none, held, planes, planes[-1])
    faces, _ = mesh.surface()
    flat = np.ptp(plane[faces], axis=1) == 0
    faces = faces[~flat | (plane[faces[:, 0]] == 2 * hollow_layers)]

    chambers, lids = np.full(len(faces), SOLID), []
    for chamber in range(section.regions.max() + 1):
        triangles = section.triangles[section.regions == chamber]
        chambers[np.isin(place[faces], triangles).all(1)] = chamber
        at, normals = surface_samples(np.pad(section.points, ((0, 0), (0, 1))), triangles)
        areas = np.abs(normals[..., 2])
        lids.append(Lid(chamber, areas.sum(), np.tensordot(areas, at, 2) / areas.sum()))
    end = Plate(np.flatnonzero(plane == len(planes) - 1), tuple(lids))
    return dataclasses.replace(
        mesh,
        walls=faces[chambers != SOLID],
        wall_chambers=chambers[chambers != SOLID],
        plates=(end,) if hollow_layers == len(heights) - 1 else (),
        layer=faces[np.isin(place[faces], section.layer_points).all(1)],
        cell_bodies=np.concatenate(bodies).astype(int),
    )
