"""A segment's cross-section at its base, in curved triangles."""

import itertools
import math
from typing import NamedTuple

import gmsh
import numpy as np

from continuum.arm.actuators import Cavities
from continuum.arm.section import Round
from continuum.arm.segment import Segment
from continuum.arm.shapes import TOUCHING, about_centroid
from fem.meshing.mesh import gmsh_session

SOLID, SPINE = -1, -2


class SectionMesh(NamedTuple):
    """A cross-section as second-order triangles, with its chambers filled too."""

    points: np.ndarray  # (n, 2) [m]
    triangles: np.ndarray  # (m, 6)
    regions: np.ndarray  # (m,): the chamber that each fills, or SOLID or SPINE
    layer_points: np.ndarray  # those under the strain-limiting layer


def mesh_section(segment: Segment, edges_a_circle: int) -> SectionMesh:
    """A chamber's circle gets this many edges, and the rest of the section follows."""
    with gmsh_session():
        # Drawn at unit radius, as gmsh's tolerances are absolute.
        sketch = _Sketch(segment, edges_a_circle)
        outline, layer = sketch.outline()
        chambers = [sketch.loop(curves) for curves in sketch.chambers()]
        core = sketch.core()
        geo = gmsh.model.geo
        surfaces = {SOLID: geo.addPlaneSurface([sketch.loop(outline), *chambers, *core[:1]])}
        surfaces |= {index: geo.addPlaneSurface([loop]) for index, loop in enumerate(chambers)}
        if segment.spine:
            surfaces[SPINE] = geo.addPlaneSurface(core[-1:])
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
    """Curves in the complex plane, in units of the segment's outer radius."""

    def __init__(self, segment: Segment, edges_a_circle: int) -> None:
        self.segment, self.scale = segment, segment.outer_radius
        self.turn = math.tau / edges_a_circle
        self.longest = 0.9 * self.turn
        self._points: dict[tuple[float, float], int] = {}

    def point(self, at: complex) -> int:
        key = round(at.real, 9) + 0.0, round(at.imag, 9) + 0.0
        if key not in self._points:
            self._points[key] = gmsh.model.geo.addPoint(at.real, at.imag, 0)
        return self._points[key]

    def line(self, start: complex, end: complex, edges: int) -> int:
        line = gmsh.model.geo.addLine(self.point(start), self.point(end))
        gmsh.model.geo.mesh.setTransfiniteCurve(line, edges + 1)
        return line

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
        """The outer curves, and those of them under the strain-limiting layer."""
        if type(self.segment.section) is not Round:
            return self._polygon()
        layer = self.segment.limiting_layer
        if not layer:
            return self.circle(0j, 1.0), []
        start, end = layer.angle - layer.span / 2, layer.angle + layer.span / 2
        covered = self.arc(0j, 1.0, start, end)
        return covered + self.arc(0j, 1.0, end, start + math.tau), covered

    def _polygon(self) -> tuple[list[int], list[int]]:
        segment, layer = self.segment, self.segment.limiting_layer
        starts = segment.outline @ [1, 1j] / self.scale
        ends = np.roll(starts, -1)
        counts = np.ceil(np.abs(ends - starts) / self.longest).astype(int)
        sides = [self.line(*side) for side in zip(starts, ends, counts, strict=True)]
        if not layer:
            return sides, []
        # The side that the rod covers too.
        strip = segment.section.layer_moments(segment.radius, layer.angle, layer.span, np)
        middle = about_centroid(strip)[1] @ [1, 1j] / self.scale
        return sides, [sides[np.abs((starts + ends) / 2 - middle).argmin()]]

    def core(self) -> list[int]:
        """The loop of the hole on the axis, if any; then that of a spine that lies loose in it."""
        lumen, spine = self.segment.lumen, self.segment.spine.radius if self.segment.spine else 0.0
        radii = [lumen, spine] if spine < lumen * TOUCHING else [spine]
        return [self.loop(self.circle(0j, radius / self.scale)) for radius in radii if radius]

    def chambers(self) -> list[list[int]]:
        """The curves round each, in the segment's order."""
        found = []
        for table, angle in self.segment.each_chamber:
            assert isinstance(table, Cavities)
            if sector := table.sector:
                inner, outer = sector.inner_radius / self.scale, sector.outer_radius / self.scale
                start, end = angle - sector.span / 2, angle + sector.span / 2
                curves = [*self.arc(0j, outer, start, end), self._spoke(outer, inner, end)]
                curves += [*self.arc(0j, inner, end, start), self._spoke(inner, outer, start)]
            else:
                assert table.radius and table.offset is not None
                centre = table.offset / self.scale * np.exp(1j * angle)
                curves = self.circle(centre, table.radius / self.scale, angle)
            found.append(curves)
        return found

    def _spoke(self, start: float, end: float, angle: float) -> int:
        edges = max(2, math.ceil(2 * abs(end - start) / self.longest))
        return self.line(start * np.exp(1j * angle), end * np.exp(1j * angle), edges)
