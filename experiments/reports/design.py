"""An optimisation's report: the verdict, both designs side by side, and how the search went."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Polygon
from matplotlib.ticker import MaxNLocator

import continuum
from continuum.arm import shapes
from continuum.arm.actuators import Cavities, PneuNet
from continuum.arm.clearances import thinnest_wall
from continuum.arm.composite import section_properties
from continuum.arm.segment import Segment
from continuum.optimisation.problem import as_written
from continuum.optimisation.result import MEASURES, Design, Optimum, Pose, as_mm
from continuum.poses import rotation_matrix
from experiments.console import listed
from experiments.design_check import FemCheck
from experiments.reports import drawing, page

_COLOURS = {"first": "0.55", "best": "C0"}
_MOST_SECTIONS = 6
_NEVER_BUCKLES = 100  # a larger factor says nothing
_TRIMMED = (
    "<p>FEM solved each pose at the rod's pressures. On a target, its figures are those after one "
    "linear step that trims the pressures, as a controller would."
)


def design_report(optimum: Optimum, check: FemCheck, name: str) -> str:
    """The page, for the arm file of this `name`."""
    first, best = optimum.first, optimum.best
    designs = {"First": first, "Best": best}
    designs |= {f"{n} in FEM": d for n, d in (("First", check.first), ("Best", check.best)) if d}
    # The first sentence is the headline, so whatever is wrong comes before any gain.
    found = [check.verdict, optimum.summary] if check.faults else [optimum.summary, check.verdict]
    sections = [
        page.opening([*optimum.faults, *found, *optimum.caveats]),
        "<p>All figures are from simulation, at rest. They are the rod's unless FEM is named.",
        "<h2>The design</h2>",
        page.table(["Key", "First", "Best", "Lower bound", "Upper bound"], variable_rows(optimum)),
        page.plot(partial(sections_figure, optimum), "The cross-sections of both designs"),
        "<h2>What holds it back</h2>",
        page.listing("\n".join(optimum.active) or "No bound and no constraint is active."),
        "<h2>What it does</h2>",
        page.table(["", *designs], _measure_rows(optimum, check)),
        page.plot(partial(poses_figure, optimum), "Both designs in each pose, from two sides"),
        page.table(
            ["Pose", "Design", "Tip [mm]", "Pressures [kPa]", "Force on the tip [N]"],
            [
                (pose_name, label, *_pose_cells(design.poses[index]))
                for index, pose_name in enumerate(_pose_names(best))
                for label, design in designs.items()
            ],
        ),
        _TRIMMED if check.best and best.problem.targets else "",
        "<h2>The search</h2>",
        page.plot(partial(convergence_figure, optimum), "The goal and the keys at each iterate"),
    ]
    return page.document(f"Design of {name}", sections)


def variable_rows(optimum: Optimum) -> list[Sequence[str]]:
    """Each key, and its first value, its best and its bounds as text."""
    rows = zip(optimum.variables, optimum.first.values, optimum.best.values, strict=True)
    return [
        (
            each.key,
            *(as_written(value, each.kind) for value in (first, best, each.lower, each.upper)),
        )
        for each, first, best in rows
    ]


def _measure_rows(optimum: Optimum, check: FemCheck) -> list[Sequence[object]]:
    """With a column for each of the rod's two designs, and then for each that FEM solved."""
    problem, rods = optimum.best.problem, (optimum.first, optimum.best)
    measure, stretches = MEASURES[problem.goal], [None, None, *filter(None, check.stretches)]
    pairs = [
        pair for pair in zip((*rods, check.first, check.best), 2 * rods, strict=True) if pair[0]
    ]
    designs = [design for design, _ in pairs if design]
    # A score means nothing for a design that is off its targets.
    scores = [measure.shown(d.score) if d and rod.is_on_target else None for d, rod in pairs]
    rows: list[Sequence[object]] = [(measure.name.capitalize(), *scores)]
    if problem.targets:
        rows.append(("Worst miss", *(as_mm(design.miss) for design in designs)))
    factors = (design.buckling_factor for design in rods)
    told = (
        f"{each:.3g}" if each < _NEVER_BUCKLES else f"over {_NEVER_BUCKLES}" for each in factors
    )
    rows.append((f"Buckling factor (at least {problem.buckling_factor:g})", *told))
    if thinnest_wall(rods[1].arm) is not None:
        rows.append(("Thinnest wall", *(as_mm(thinnest_wall(d.arm) or np.nan) for d in rods)))
    rows.append(("Length", *(as_mm(design.arm.length) for design in rods)))
    masses = (design.arm.mass_beyond(-1) - design.arm.payload for design in rods)
    rows.append(("Mass", *(f"{mass * 1e3:.1f} g" for mass in masses)))
    rows.append(("Payload", *(f"{design.arm.payload * 1e3:.4g} g" for design in rods)))
    return [*rows, ("Peak stretch of the rubber", *stretches)] if any(stretches) else rows


def _pose_names(design: Design) -> list[str]:
    problem = design.problem
    along = [f"Along {', '.join(f'{x:g}' for x in each)}" for each in problem.directions]
    return along + [f"Target {number}" for number in range(1, len(problem.targets) + 1)]


def _pose_cells(pose: Pose) -> tuple[str, str, str]:
    tip = listed(pose.tip * 1e3, 1) if np.isfinite(pose.tip).all() else "no equilibrium"
    return tip, listed(pose.pressures / 1e3, 1), listed(pose.force) if pose.force.any() else ""


@drawing.for_paper
def sections_figure(optimum: Optimum, *, narrow: bool = False) -> Figure:
    """At the base of each `[[segments]]` table, all to one scale."""
    pairs = list(enumerate(zip(optimum.first.arm.segments, optimum.arm.segments, strict=True), 1))
    shown = ([each for each in pairs if each[1][0] != each[1][1]] or pairs)[:_MOST_SECTIONS]
    columns = 2 if narrow or len(shown) == 1 else 4
    rows = -(-2 * len(shown) // columns)
    figure = drawing.paper_figure(rows * (1.8 if narrow else 2.2), narrow)
    panels = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).ravel()
    for axes in panels[2 * len(shown) :]:
        axes.remove()
    for index, (number, segments) in enumerate(shown):
        for axes, segment, name in zip(panels[2 * index :], segments, _COLOURS, strict=False):
            _draw_section(axes, segment, _COLOURS[name])
            axes.set(title=f"segment {number}, {name}", xlabel="x [mm]", aspect="equal")
    panels[0].set(ylabel="y [mm]")
    return figure


def _draw_section(axes: Axes, segment: Segment, colour: str) -> None:
    def fill(outline: np.ndarray, face: str) -> None:
        axes.add_patch(Polygon(outline * 1e3, facecolor=face, edgecolor="k", linewidth=0.5))

    fill(segment.outline, colour)
    bores = section_properties(segment)
    for index, (table, angle) in enumerate(segment.each_chamber):
        if isinstance(table, Cavities):
            fill(table.outline(angle, np), "w")
        elif isinstance(table, PneuNet):
            fill(table.slices(segment.host, np)[0].hole, "w")
        else:
            radius = np.sqrt(bores.chamber_areas[index] / np.pi)
            fill(bores.chamber_centres[index] + shapes.circle_outline(radius, 0.0, 0.0, np), "w")
    for radius, face in (segment.lumen, "w"), (segment.spine.radius if segment.spine else 0, "k"):
        if radius:
            fill(shapes.circle_outline(radius, 0.0, 0.0, np), face)
    axes.autoscale_view()


@drawing.for_paper
def poses_figure(optimum: Optimum, *, narrow: bool = False) -> Figure:
    """The backbones in the world frame, with gravity toward the foot of the page if it can be."""
    figure = drawing.paper_figure(6 if narrow else 3.6, narrow)
    panels = figure.subplots(*((2, 1) if narrow else (1, 2)))
    arm = optimum.arm
    gravity = rotation_matrix(arm.fit.rotation) @ arm.gravity_vector
    up = int(np.abs(gravity).argmax()) if gravity.any() else 2
    lines = {"first": _backbones(optimum.first), "best": _backbones(optimum.best)}
    targets = (
        np.reshape([target.position for target in optimum.best.problem.targets], (-1, 3)) * 1e3
    )
    for axes, right in zip(panels, (axis for axis in range(3) if axis != up), strict=True):
        for name, backbones in lines.items():
            for index, line in enumerate(backbones * 1e3):
                style = {"color": _COLOURS[name], "label": None if index else name, "linewidth": 2}
                axes.plot(line[:, right], line[:, up], marker="o", markevery=[-1], **style)
        if len(targets):
            axes.plot(targets[:, right], targets[:, up], "C3x", markersize=8, label="target")
        axes.set(xlabel=f"{'xyz'[right]} [mm]", ylabel=f"{'xyz'[up]} [mm]")
        axes.set_aspect("equal", adjustable="datalim")
        axes.yaxis.set_inverted(bool(gravity[up] > 0))
    drawing.legend_above(panels[0], 3)
    return figure


def _backbones(design: Design) -> np.ndarray:
    """(poses, points, 3) [m], of those that have an equilibrium. Each ends at the marker."""
    lines = []
    for pose in design.poses:
        if np.isfinite(pose.tip).all():
            rod = continuum.model(design.arm, "rod", tip_force=pose.force)
            lines.append([*rod.backbone(pose.pressures).positions, pose.tip])
    return np.array(lines)


@drawing.for_paper
def convergence_figure(optimum: Optimum, *, narrow: bool = False) -> Figure:
    """The goal's measure, any miss, and where each key lies between its bounds."""
    history, measure = optimum.history, MEASURES[optimum.best.problem.goal]
    curves = {f"{measure.name} [{measure.unit}]": [each.score * measure.factor for each in history]}
    if optimum.best.problem.targets:
        curves["worst miss [mm]"] = [each.miss * 1e3 for each in history]
    figure = drawing.paper_figure(1.6 * (len(curves) + 1) + 0.4, narrow)
    *panels, keys = figure.subplots(len(curves) + 1, sharex=True)
    for axes, (label, curve) in zip(panels, curves.items(), strict=True):
        axes.plot(curve, marker=".")
        axes.set(ylabel=label)
    for values, each in zip(
        np.transpose([d.values for d in history]), optimum.variables, strict=True
    ):
        keys.plot((values - each.lower) / (each.upper - each.lower), marker=".", label=each.key)
    keys.set(xlabel="iterate", ylim=(-0.05, 1.05))
    keys.set_yticks([0, 1], ["lower\nbound", "upper\nbound"])
    keys.xaxis.set_major_locator(MaxNLocator(integer=True))
    drawing.legend_above(keys, 1 if narrow else 3)
    return figure
