"""An arm file as a solid: each cross-section is meshed in curved triangles, and extruded.

The layers are thin only near the plates. Little changes along a segment, so long cells lose
little, and save most of the unknowns.
"""

import dataclasses
import functools
import itertools
import math
from typing import NamedTuple

import gmsh
import numpy as np

from continuum.arm.description import Arm
from continuum.arm.segment import Segment
from fem.meshing.mesh import (
    TETRAHEDRON_EDGES,
    TRIANGLE_EDGES,
    Lid,
    Plate,
    SolidMesh,
    gmsh_session,
    surface_samples,
)

_FINER = 1.5  # from one mesh to the next, in each direction

SOLID = -1


class SectionMesh(NamedTuple):
    """A cross-section as second-order triangles, with its chambers filled too."""

    points: np.ndarray  # (n, 2) [m]
    triangles: np.ndarray  # (m, 6)
    regions: np.ndarray  # (m,): the chamber that each fills, or SOLID
    layer_points: np.ndarray  # those under the strain-limiting layer


class Fineness(NamedTuple):
    """How finely a segment is meshed, across and along it."""

    edges_a_circle: int
    first_layer: float  # in segment radii
    longest_layer: float
    more_edges: float = 1.0  # a factor on the edges, after thin walls have had their say

    def finer(self) -> "Fineness":
        """For the next mesh of a refinement."""
        edges, first, longest, more = self
        return Fineness(edges, first / _FINER, longest / _FINER, more * _FINER)


FINENESS = {
    "coarse": Fineness(6, 0.3, 1.3),
    "default": Fineness(8, 0.12, 0.75),
    "fine": Fineness(12, 0.08, 0.5),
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
        return [
            Lid(first_chambers[index] + chamber, side * area, np.append(centre[:2], height))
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
    lined = any(s.limiting_layer or (s.cavities and s.cavities.fibres) for s in arm.chain)
    points = joined("points", np.outer(starts, [0, 0, 1]))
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
    )


def mesh_segment(segment: Segment, fineness: Fineness, soft_end: float = 0.0) -> SolidMesh:
    """Clamped at z = 0. It ends in a rigid plate, or else in `soft_end` [m] of solid rubber."""
    heights = _layers(segment.length, segment.outer_radius, fineness)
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
    wanted, chambers = round(edges * fineness.more_edges), segment.cavities
    if chambers and chambers.fibres and not chambers.sector:
        wanted = min(wanted, _WOUND_EDGES)
    return soundly(wanted)[1] if wanted > edges else mesh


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
    solid = np.repeat(section.regions == SOLID, 3)
    layers = []
    for layer in range(len(heights) - 1):
        nodes = places + (levels + 2 * layer) * count
        layers.append(nodes[solid] if layer < hollow_layers else nodes)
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
    )


def mesh_section(segment: Segment, edges_a_circle: int) -> SectionMesh:
    """A chamber's circle gets this many edges, and the rest of the section follows."""
    with gmsh_session():
        # Drawn at unit radius, as gmsh's tolerances are absolute.
        sketch = _Sketch(segment, edges_a_circle)
        outline, layer = sketch.outline()
        chambers = [sketch.loop(curves) for curves in sketch.chambers()]
        bore = segment.lumen / segment.outer_radius
        lumen = [sketch.loop(sketch.circle(0j, bore))] if bore else []
        geo = gmsh.model.geo
        surfaces = {SOLID: geo.addPlaneSurface([sketch.loop(outline), *chambers, *lumen])}
        surfaces |= {index: geo.addPlaneSurface([loop]) for index, loop in enumerate(chambers)}
        geo.synchronize()
        gmsh.option.setNumber("Mesh.MeshSizeMax", sketch.longest)
        gmsh.option.setNumber("Mesh.MeshSizeExtendFromBoundary", 0)
        gmsh.model.mesh.generate(2)
        gmsh.model.mesh.setOrder(2)

        tags, coordinates, _ = gmsh.model.mesh.getNodes()
        points = np.zeros((int(tags.max()) + 1, 2))
        points[tags] = coordinates.reshape(-1, 3)[:, :2] * segment.outer_radius
        elements = gmsh.model.mesh.getElementsByType  # 9 is a curved triangle, and 8 a curved edge
        parts = [elements(9, surface)[1].reshape(-1, 6) for surface in surfaces.values()]
        under = [elements(8, curve)[1] for curve in layer]
    regions = np.repeat(list(surfaces), [len(part) for part in parts])
    layer_points = np.concatenate([np.zeros(0), *under]).astype(int)
    return SectionMesh(points, np.vstack(parts).astype(int), regions, layer_points)


class _Sketch:
    """Curves in the complex plane, in units of the segment's radius."""

    def __init__(self, segment: Segment, edges_a_circle: int) -> None:
        self.segment, self.turn = segment, math.tau / edges_a_circle
        self.longest = 0.9 * self.turn
        self._points: dict[tuple[float, float], int] = {}

    def point(self, at: complex) -> int:
        key = round(at.real, 9) + 0.0, round(at.imag, 9) + 0.0
        if key not in self._points:
            self._points[key] = gmsh.model.geo.addPoint(at.real, at.imag, 0)
        return self._points[key]

    def arc(self, centre: complex, radius: float, start: float, end: float) -> list[int]:
        """One curve for each edge of the mesh."""
        count = math.ceil(abs(end - start) / min(self.turn, self.longest / radius) - 1e-6)
        ends = centre + radius * np.exp(1j * np.linspace(start, end, count + 1))
        curves = [
            gmsh.model.geo.addCircleArc(self.point(a), self.point(centre), self.point(b))
            for a, b in itertools.pairwise(ends)
        ]
        for curve in curves:
            gmsh.model.geo.mesh.setTransfiniteCurve(curve, 2)
        return curves

    def circle(self, centre: complex, radius: float, start: float = 0.0) -> list[int]:
        return self.arc(centre, radius, start, start + math.tau)

    def loop(self, curves: list[int]) -> int:
        return gmsh.model.geo.addCurveLoop(curves)

    def outline(self) -> tuple[list[int], list[int]]:
        """The outer circle's curves, and those of them under the strain-limiting layer."""
        layer = self.segment.limiting_layer
        if not layer:
            return self.circle(0j, 1.0), []
        start, end = layer.angle - layer.span / 2, layer.angle + layer.span / 2
        covered = self.arc(0j, 1.0, start, end)
        return covered + self.arc(0j, 1.0, end, start + math.tau), covered

    def chambers(self) -> list[list[int]]:
        chambers, scale = self.segment.cavities, self.segment.outer_radius
        if not chambers:
            return []
        if not (sector := chambers.sector):
            assert chambers.radius and chambers.offset is not None
            return [
                self.circle(chambers.offset / scale * np.exp(1j * a), chambers.radius / scale, a)
                for a in chambers.directions
            ]
        inner, outer = sector.inner_radius / scale, sector.outer_radius / scale
        half = sector.span / 2
        return [
            [
                *self.arc(0j, outer, a - half, a + half),
                self._spoke(outer, inner, a + half),
                *self.arc(0j, inner, a + half, a - half),
                self._spoke(inner, outer, a - half),
            ]
            for a in chambers.directions
        ]

    def _spoke(self, start: float, end: float, angle: float) -> int:
        ends = (self.point(radius * np.exp(1j * angle)) for radius in (start, end))
        line = gmsh.model.geo.addLine(*ends)
        edges = max(2, math.ceil(2 * abs(end - start) / self.longest))
        gmsh.model.geo.mesh.setTransfiniteCurve(line, edges + 1)
        return line
