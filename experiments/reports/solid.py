"""Pictures of FEM's solutions, and of what was found in a CAD file."""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from continuum.poses import Backbone
from experiments.reports.drawing import rendered
from fem.meshing.cad_survey import Survey
from fem.meshing.mesh import TRIANGLE_EDGES, Plate, quadratic_shapes
from fem.solution import Solution

_FACETS = 40_000  # about as many flat triangles as the curved surface is drawn with
_LIGHT = np.array([-0.35, 0.45, 0.82])  # toward it: right, up, and out of the picture
_RIGID = (0.72, 0.72, 0.72)
_STRAIGHT = 1.0  # an arm that bends or twists less is taken not to [deg]
_SMALLEST_AXIS = 1e-3  # a curve of less height is only rounding
# A second-order tetrahedron as eight flat ones.
_EIGHTHS = [
    *([0, 4, 6, 7], [1, 4, 5, 9], [2, 5, 6, 8], [3, 7, 8, 9]),
    *([4, 8, 5, 6], [4, 8, 6, 7], [4, 8, 7, 9], [4, 8, 9, 5]),
]

_BODY_COLOURS = ("goldenrod", "teal", "sienna", "olive")
_OUTLINE = [0, 3, 1, 4, 2, 5]
_VIEWS = (("from +y", 2, 0), ("from -x", 2, 1), ("from the tip", 0, 1))


def unwrapped_angle(backbone: Backbone) -> float:
    """The tip's angle from straight, which goes on past pi as the arm curls up [rad]."""
    axes = backbone.rotations[..., 2]
    curl = np.linalg.norm(np.cross(axes[:-1], axes[1:]).sum(0))
    whole, angle = 2 * np.pi * np.round(curl / (2 * np.pi)), float(backbone.bend_angle)
    return float(whole + (angle if curl >= whole or not whole else -angle))


def curve_figure(solutions: Sequence[Solution], *, unstable: bool = False) -> Figure:
    """The bend and any twist, or else the extension, against the pressure farthest from zero.

    `unstable`: nothing is stable beyond the last.
    """
    last, poses = solutions[-1].pressures, [solution.backbone for solution in solutions]
    channel = int(np.abs(last).argmax()) if last.any() else None
    pressures = [0.0 if channel is None else each.pressures[channel] / 1e3 for each in solutions]
    name = "pressure" if channel is None else f"p{channel + 1}"
    others = ", with the others in proportion" if np.count_nonzero(last) > 1 else ""
    bends = np.degrees([unwrapped_angle(each) for each in poses])
    twists = np.degrees([each.twist_angle for each in poses])
    curves, label = {"bend": bends}, "angle from straight [deg]"
    if np.abs(twists).max() > _STRAIGHT:
        curves, label = curves | {"twist, right-handed": twists}, "angle [deg]"
    elif bends.max() < _STRAIGHT:
        lengths = [np.linalg.norm(np.diff(each.positions, axis=0), axis=1).sum() for each in poses]
        curves = {"extension": 1e3 * (np.array(lengths) - solutions[-1].mesh.length)}
        label = "extension [mm]"
    figure = Figure((6.5, 4.5), layout="constrained")
    axes = figure.subplots()
    for kind, values in curves.items():
        axes.plot(pressures, values, "o-", clip_on=False, label=kind if len(curves) > 1 else None)
    if unstable:
        limit = f"last stable pressure: {pressures[-1]:.4g} kPa"
        axes.axvline(pressures[-1], color="C3", linestyle="--", label=limit)
    if unstable or len(curves) > 1:
        axes.legend()
    drawn = 1.05 * np.concatenate([[0.0], *curves.values()])
    low, high = (drawn.min(), drawn.max()) if np.ptp(drawn) > _SMALLEST_AXIS else (-0.5, 0.5)
    axes.set(xlabel=f"{name} [kPa]{others}", ylabel=label, ylim=(low, high))
    axes.set_xlim(*sorted([0, 1.05 * pressures[-1] or 1]))
    axes.grid(alpha=0.3)
    return figure


def stress_figure(solution: Solution, gravity: np.ndarray) -> Figure:
    """The deformed arm in the base frame, whole and cut along its bend. `gravity` is (3,)."""
    mesh, stress = solution.mesh, solution.stress / 1e3
    view, normal = _camera(solution, gravity)
    # Every corner drawn has five values: right, up, nearness, stress, and side of the cut.
    sides = mesh.points @ normal
    nodes = np.column_stack([solution.positions @ view.T * 1e3, 0 * sides, sides])
    faces, owners = mesh.surface()
    curved, flat = nodes[faces], nodes[mesh.cells[:, _EIGHTHS]]
    curved[..., 3], flat[..., 3] = stress[owners, None], stress[:, None, None]
    skin = _facets(curved)
    caps = [_cap(solution, plate) @ view.T * 1e3 for plate in mesh.plates]
    rigid = np.pad(np.vstack([np.zeros((0, 3, 3)), *caps]), ((0, 0), (0, 0), (0, 2)))
    rigid[..., 3] = np.nan
    behind, cut = skin[skin[..., 4].max(1) < 1e-9], _cut(flat)

    # The picture is in true coordinates, and an axis that points left or down is drawn so.
    names, signs = ["xyz"[axis] for axis in np.abs(view[:2]).argmax(1)], view[:2].sum(1)
    corners = np.vstack([skin, rigid])[..., :2].reshape(-1, 2)
    margin = 0.06 * np.ptp(corners, axis=0).max()
    low, high = corners.min(0) - margin, corners.max(0) + margin
    width, height = 5.5 * (high - low) / (high - low).max()
    wide = width > 1.5 * height
    size = (width + 2, 2 * height + 1.8) if wide else (2 * max(width, 1.5) + 2.2, height + 1.3)
    figure = Figure(size, layout="compressed")
    panels = figure.subplots(1 + wide, 2 - wide, sharex=True, sharey=True)
    colours = ScalarMappable(Normalize(0, max(stress.max(), 1e-3)), "turbo")
    _paint(panels[0], colours, np.vstack([skin, rigid]), skin[:0], signs)
    _paint(panels[1], colours, np.vstack([cut, rigid]), behind, signs)
    peak = nodes[mesh.cells[stress.argmax(), 4:], :2].mean(0) * signs
    for axes, title in zip(panels, ("outside", "cut along the bend"), strict=True):
        axes.plot(*peak, "o", markersize=12, markerfacecolor="none", color="magenta")
        axes.set(title=title, xlabel=f"{names[0]} [mm]", ylabel=f"{names[1]} [mm]", aspect="equal")
        xlim, ylim = (np.array([low, high]) * signs).T
        axes.set(xlim=xlim, ylim=ylim)
        axes.label_outer()
    figure.colorbar(colours, ax=panels, label="von Mises stress at cell centres [kPa]")
    pressures = ", ".join(f"{pressure / 1e3:.4g}" for pressure in solution.pressures)
    weight = ", gravity down" if view[1] @ gravity else ", from above" if gravity.any() else ""
    if np.count_nonzero(gravity) > 1:
        x, y, z = gravity / np.linalg.norm(gravity)
        weight = f",\ngravity along ({x:.2g}, {y:.2g}, {z:.2g})"
    figure.suptitle(
        f"At {pressures or 0} kPa, in the base frame{weight}\n"
        f"peak stress {stress.max():.4g} kPa (ringed, perhaps hidden), "
        f"peak stretch {solution.stretch.max():.2f}"
    )
    return figure


def _camera(solution: Solution, gravity: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows right, up and toward the viewer; and the bend's normal, on the viewer's side.

    The rows lie along the base frame's axes: z, and that of x and y which shows more of the bend.
    """
    x, y, z = np.eye(3)
    sideways = (solution.positions - solution.mesh.points).mean(0) * [1, 1, 0]
    if np.linalg.norm(sideways) < 1e-3 * solution.mesh.length:
        sideways = y if abs(gravity[1]) > abs(gravity[0]) else x
    across = x if abs(sideways[0]) >= abs(sideways[1]) else y
    if np.abs(gravity[:2]).max() > abs(gravity[2]):  # it lies more than it hangs or stands
        right, up = z, -across if across @ gravity > 0 else across
        # Where gravity is along the line of sight, the viewer is above.
        if not across @ gravity and np.cross(right, up) @ gravity > 0:
            up = -up
    else:
        right, up = across, -z if gravity[2] > 0 else z
    toward, normal = np.cross(right, up), np.cross(z, sideways) / np.linalg.norm(sideways)
    return np.array([right, up, toward]), normal * np.sign(normal @ toward)


def _facets(faces: np.ndarray) -> np.ndarray:
    """Curved faces (f, 6, values) as small flat triangles (t, 3, values)."""
    n = int(np.clip(np.sqrt(_FACETS / len(faces)), 2, 8))
    grid = list(itertools.product(range(n), repeat=2))
    small = [[(i, j), (i + 1, j), (i, j + 1)] for i, j in grid if i + j < n]
    small += [[(i + 1, j), (i + 1, j + 1), (i, j + 1)] for i, j in grid if i + j < n - 1]
    places = np.reshape(small, (-1, 2)) / n
    shapes = quadratic_shapes(np.column_stack([1 - places.sum(1), places]), TRIANGLE_EDGES)[0]
    return (shapes @ faces).reshape(-1, 3, faces.shape[-1])


def _cut(cells: np.ndarray) -> np.ndarray:
    """Triangles (t, 3, values), facing the viewer, where flat cells' last value crosses zero."""
    cells = cells.reshape(-1, 4, cells.shape[-1])
    cells = np.take_along_axis(cells, cells[..., -1:].argsort(1), axis=1)
    behind, found = (cells[..., -1] < 0).sum(1), []
    for count, starts, ends in (
        (1, [0, 0, 0], [1, 2, 3]),
        (2, [0, 0, 1], [2, 3, 3]),
        (2, [0, 1, 1], [2, 3, 2]),
        (3, [0, 1, 2], [3, 3, 3]),
    ):
        start, end = cells[behind == count][:, starts], cells[behind == count][:, ends]
        found.append(start + (end - start) * start[..., -1:] / (start - end)[..., -1:])
    triangles = np.vstack(found)
    return np.where(_normals(triangles)[:, 2:, None] < 0, triangles[:, ::-1], triangles)


def _cap(solution: Solution, plate: Plate) -> np.ndarray:
    """(t, 3, 3): a rigid plate, which has no cells, as a closed prism in its place [m]."""
    before, now = solution.mesh.points[plate.nodes], solution.positions[plate.nodes]
    turn = Rotation.align_vectors(now - now.mean(0), before - before.mean(0))[0]
    bottom = before[:, 2].min()
    top = solution.mesh.length if plate is solution.mesh.plates[-1] else before[:, 2].max()
    face = before[np.isclose(before[:, 2], bottom), :2]
    rim = face[ConvexHull(face).vertices] @ [1, 1j]
    rim, centre = np.append(rim, rim[0]), np.full(len(rim) + 1, rim.mean())
    rings, heights = np.array([centre, rim, rim, centre]), [[bottom], [bottom], [top], [top]]
    grid = np.dstack([rings.real, rings.imag, np.broadcast_to(heights, rings.shape)])
    a, b, c, d = grid[:-1, :-1], grid[:-1, 1:], grid[1:, 1:], grid[1:, :-1]
    corners = np.stack([a, b, c, a, c, d], axis=2).reshape(-1, 3)
    return (turn.apply(corners - before.mean(0)) + now.mean(0)).reshape(-1, 3, 3)


def _normals(triangles: np.ndarray) -> np.ndarray:
    first, second, third = triangles[..., :3].swapaxes(0, 1)
    return np.cross(second - first, third - first)


def _paint(
    axes: Axes, colours: ScalarMappable, lit: np.ndarray, shadowed: np.ndarray, signs: np.ndarray
) -> None:
    """The triangles that face the viewer, from far to near. One with no stress is rigid.

    `signs` (2,) turn right and up into the coordinates that the axes name.
    """
    triangles = np.vstack([lit, shadowed])
    order = triangles[..., 2].mean(1).argsort()
    facing = _normals(triangles)[order, 2]
    # The shadowed ones that face away go behind all, to fill the seam between a cut and the skin.
    order = np.append(order[(facing < -1e-12) & (order >= len(lit))], order[facing > 1e-12])
    triangles = triangles[order]
    normals, stress = _normals(triangles), triangles[..., 3].mean(1)
    light = np.maximum(normals @ _LIGHT / np.linalg.norm(normals, axis=1), 0)
    light *= np.where(order < len(lit), 1, 0.3)
    paint = np.where(np.isnan(stress)[:, None], _RIGID, colours.to_rgba(stress)[:, :3])
    paint = np.minimum(paint * (0.5 + 0.58 * light[:, None]), 1)
    outlines = (triangles[..., :2] * signs).tolist()
    axes.add_collection(PolyCollection(outlines, color=paint, linewidth=0.3), autolim=False)


def draw_survey(found: Survey, title: str) -> bytes:
    """A PNG of three see-through views in the base frame: bodies, cavities, layer and base."""
    mesh = found.mesh
    points, faces = mesh.points * 1e3, mesh.surface()[0][:, _OUTLINE]
    base = faces[mesh.held[faces, 2].all(1)]
    backbone = np.outer(mesh.stations * 1e3, [0, 0, 1])
    figure = Figure(figsize=(11, 6), layout="constrained")
    panels = figure.subplot_mosaic("ac;bc", width_ratios=[2.5, 1])
    for key, (name, *view) in zip("abc", _VIEWS, strict=True):
        axes, flat = panels[key], points[:, view]
        axes.add_collection(PolyCollection(list(flat[faces]), fc="0.88", ec="0.88", lw=0.5))
        axes.add_collection(LineCollection(list(flat[faces]), colors="0.7", lw=0.2))
        _draw_materials(axes, found, view)
        for index, cavity in enumerate(found.cavities):
            label = f"p{index + 1}: {cavity.volume * 1e6:.3g} mL"
            walls = list(flat[cavity.faces[:, _OUTLINE]])
            colour = f"C{(0, 1, 2, 4, 5, 6, 8, 9)[index % 8]}"
            axes.add_collection(PolyCollection(walls, color=colour, alpha=0.3, lw=0, label=label))
            axes.annotate(f"p{index + 1}", tuple(cavity.centre[view] * 1e3), weight="bold")
        if 2 in view:
            held = flat[np.unique(base)]
            axes.plot(*held[held[:, 1].argsort()].T, color="C3", lw=4, label="base (held)")
        axes.plot(*backbone[:, view].T, "k.--", lw=1, label="backbone")
        axes.set(xlabel=f"{'xyz'[view[0]]} [mm]", ylabel=f"{'xyz'[view[1]]} [mm]", title=name)
        axes.set_aspect("equal")
        axes.autoscale_view()
    figure.legend(*panels["a"].get_legend_handles_labels(), loc="outside lower center", ncols=6)
    figure.suptitle(f"{title}, in the base frame", parse_math=False)
    return rendered(figure)


def _draw_materials(axes: Axes, found: Survey, view: list[int]) -> None:
    """Each body's number, a tint on those that are not of the segment's material, and the layer."""
    mesh, flat = found.mesh, found.mesh.points[:, view] * 1e3
    for material in sorted({body.material for body in found.bodies} - {0}):
        part = dataclasses.replace(mesh, cells=mesh.cells[mesh.cell_bodies == material])
        outlines = list(flat[part.surface()[0][:, _OUTLINE]])
        label = "body " + ", ".join(str(b.number) for b in found.bodies if b.material == material)
        colour = _BODY_COLOURS[(material - 1) % len(_BODY_COLOURS)]
        axes.add_collection(PolyCollection(outlines, color=colour, alpha=0.2, lw=0.5, label=label))
    # Bodies mostly lie in layers across x, so in other views their labels would overlap.
    for body in found.bodies if len(found.bodies) > 1 and view == [2, 0] else ():
        place = tuple(np.take(body.centre, view) * 1e3)
        axes.annotate(f"body {body.number}", place, ha="right", va="center", style="italic")
    if mesh.layer is not None:
        edges = list(flat[mesh.layer[:, [*_OUTLINE, 0]]])
        axes.add_collection(LineCollection(edges, colors="C6", lw=1, label="limiting layer"))
