"""Draws docs/kinds.png: the example of each kind of arm, vented and bent, by the rod model."""

import io
from pathlib import Path

import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from PIL import Image

import continuum
from experiments.reports.drawing import rendered
from experiments.scene.puppet import Puppet
from experiments.scene.solids import OPACITY, Part

PRESSURES = {  # [kPa]
    "bellows": [80, 0, 0, 80, 0, 0],
    "vacuum": [-45, 0, 0, -45, 0, 0, -45, 0, 0],
    "muscle": [200, 0, 0, 200, 0, 0, 200, 0, 0],
    "pneunet": [45],
    "helical": [120, 0, 220, 0],
    "tapered": [0, 0, 260, 0, 0, 260],
}
COLOURS = to_rgba_array(["#6eaae1", "#50555f", ("#6eaae1", OPACITY), "#f5b43c"])  # by Part
LIGHT = np.array([-0.4, 0.5, 0.77])  # right, up and toward the viewer
PROUD = 1e-3  # a stripe is painted after the surface that it lies on [m]
TURN = 0.3  # from the side view, so that flat sides have depth [rad]


def triangles(puppet: Puppet, pressures: np.ndarray) -> PolyCollection:
    """Those that face the viewer, shaded, from the farthest to the nearest."""
    right = np.cos(TURN) * puppet.right + np.sin(TURN) * np.cross(puppet.up, puppet.right)
    view = np.column_stack([right, puppet.up, np.cross(right, puppet.up)])
    corners = (puppet.carry(puppet.skin.vertices, puppet.pose(pressures)) @ view)[puppet.skin.faces]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    parts = puppet.skin.parts[puppet.skin.faces[:, 0]]
    colours = COLOURS[parts]
    colours[:, :3] *= 0.5 + 0.5 * (normals @ LIGHT).clip(0)[:, None]
    nearness = corners[..., 2].mean(1) + PROUD * (parts == Part.TUBE)
    order = np.lexsort([nearness, parts == Part.SEE_THROUGH])
    order = order[normals[order, 2] > 0]
    return PolyCollection(corners[order, :, :2], facecolors=colours[order], antialiased=False)


figure = Figure((11, 5.2), layout="constrained")
for column, (name, kpa) in zip(figure.subplots(2, 6).T, PRESSURES.items(), strict=True):
    puppet = Puppet(continuum.load_arm(continuum.example_file(name)))
    for axes, pressures in zip(column, np.outer([0, 1e3], kpa), strict=True):
        axes.add_collection(triangles(puppet, pressures))
    # One scale and one height for both poses.
    boxes = np.array([axes.dataLim.get_points() for axes in column])
    half = 0.52 * max(np.ptp(boxes[..., 1]) * 3 / 4, np.ptp(boxes[..., 0], axis=1).max())
    for axes, box in zip(column, boxes, strict=True):
        middle = box[:, 0].mean(), (boxes[..., 1].min() + boxes[..., 1].max()) / 2
        axes.set(xlim=middle[0] + half * np.array([-1, 1]), aspect="equal")
        axes.set(ylim=middle[1] + half * np.array([-4, 4]) / 3)
        axes.axis("off")
    column[0].set_title(f"{name}\n{puppet.along[-1] * 1e3:.0f} mm")
for axes, label in zip(figure.axes[::6], ["vented", "bent"], strict=True):
    axes.text(0, 0.5, label, transform=axes.transAxes, rotation=90, ha="right", va="center")

# Triangles leave seams if each is smoothed alone. So the picture is drawn large, and reduced.
picture = Image.open(io.BytesIO(rendered(figure, dpi=390))).convert("RGB").reduce(3)
picture.quantize(128).save(Path(__file__).parents[1] / "docs/kinds.png", optimize=True)
