"""A camera's calibration file, in the layouts of OpenCV and ROS."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import yaml

from continuum.errors import InputError
from continuum.files.disk import PathLike, read_text, write_atomically
from controllers.vision.lens import Lens

_MODELS = {5: "plumb_bob", 8: "rational_polynomial"}  # ROS's, by their count of coefficients


def read_lens(path: PathLike) -> Lens:
    """From OpenCV's YAML, XML or JSON, or from a ROS camera_info file."""
    text = read_text(path, 1).lstrip()
    try:
        is_opencv = text.startswith(("%YAML", "<", "{")) or "opencv-matrix" in text
        values = _from_opencv(text) if is_opencv else _from_ros(text)
    except (
        cv2.error,
        SystemError,
        yaml.YAMLError,
        ValueError,
        TypeError,
        KeyError,
        RecursionError,
    ):
        raise InputError(
            f"{path}: is not a camera calibration of OpenCV or ROS. Make one with: softarm camera "
            "calibrate"
        ) from None
    for key in ("camera_matrix", "distortion_coefficients", "image_width", "image_height"):
        if key not in values:
            raise InputError(f"{path}: has no '{key}'. Add it, or calibrate the camera again.")
    if values.get("distortion_model", "plumb_bob") not in _MODELS.values():
        raise InputError(
            f"{path}: the distortion model '{values['distortion_model']!s:.40}' is not supported. "
            "Calibrate with: softarm camera calibrate"
        )

    def array(key: str, sizes: Sequence[int], default: Any = None) -> np.ndarray:
        found = np.ravel(values.get(key, default))
        if found.dtype.kind not in "fi" or found.size not in sizes or not np.isfinite(found).all():
            raise InputError(
                f"{path}: '{key}' needs {' or '.join(map(str, sizes))} finite number(s)."
            )
        return found.astype(float)

    width, height = (int(array(key, [1])[0]) for key in ("image_width", "image_height"))
    matrix = array("camera_matrix", [9]).reshape(3, 3)
    inside = 0 < matrix[0, 2] < width and 0 < matrix[1, 2] < height
    if not (inside and min(matrix[0, 0], matrix[1, 1]) > 10 and (matrix[2] == [0, 0, 1]).all()):
        raise InputError(
            f"{path}: 'camera_matrix' is not that of a {width} x {height} image. It must read "
            "fx, 0, cx, 0, fy, cy, 0, 0, 1, in pixels."
        )
    rotation = array("rotation", [9], np.eye(3)).reshape(3, 3)
    if not np.allclose(rotation @ rotation.T, np.eye(3), atol=1e-3):
        raise InputError(f"{path}: its rotation, or rectification matrix, is not a rotation.")
    distortion = array("distortion_coefficients", [4, 5, 8, 12, 14])
    origin = array("translation", [3], np.zeros(3))
    return Lens((width, height), matrix, distortion, rotation, origin, str(path))


def _from_opencv(text: str) -> dict[str, Any]:
    if not text.startswith(("%YAML", "<", "{")):
        text = "%YAML:1.0\n" + text
    storage = cv2.FileStorage(text, cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
    values: dict[str, Any] = {}
    for key in storage.root().keys():  # noqa: SIM118 (not a dictionary)
        node = storage.getNode(key)
        if node.isMap():
            values[key.lower()] = node.mat()
        elif node.isInt() or node.isReal():
            values[key.lower()] = node.real()
    if values.get("fisheye_model"):
        values["distortion_model"] = "fisheye"
    return values


def _from_ros(text: str) -> dict[str, Any]:
    values = {str(key).lower(): value for key, value in dict(yaml.safe_load(text)).items()}
    values |= {
        key: np.array(each["data"], float) for key, each in values.items() if type(each) is dict
    }
    if "rectification_matrix" in values and "projection_matrix" in values:
        # A pair shares the frame of its first camera, rectified.
        rotation = values["rectification_matrix"].reshape(3, 3).T
        projection = values["projection_matrix"].reshape(3, 4)
        if rotation.any() and projection.any():
            shift = np.linalg.solve(projection[:, :3], projection[:, 3])
            values |= {"rotation": rotation, "translation": rotation @ shift}
    return values


def write_lenses(lenses: Sequence[Lens], paths: Sequence[PathLike], *, ros: bool = False) -> None:
    """One camera or a pair, each to its own file."""
    texts = (
        _as_ros(lenses) if ros else [_as_opencv(*each) for each in zip(lenses, paths, strict=True)]
    )
    for path, text in zip(paths, texts, strict=True):
        write_atomically(path, text)


def _as_opencv(lens: Lens, path: PathLike) -> str:
    kind = ".xml" if str(path).lower().endswith(".xml") else ".yml"
    storage = cv2.FileStorage(kind, cv2.FILE_STORAGE_WRITE | cv2.FILE_STORAGE_MEMORY)
    values: dict[str, Any] = {
        "format": 1,
        "image_width": lens.size[0],
        "image_height": lens.size[1],
        "camera_matrix": lens.matrix,
        "distortion_coefficients": lens.distortion.reshape(-1, 1),
        "rotation": np.ascontiguousarray(lens.rotation),
        "translation": lens.origin.reshape(3, 1),
    }
    for key, value in values.items():
        storage.write(key, value)
    return storage.releaseAndGetString()


def _as_ros(lenses: Sequence[Lens]) -> list[str]:
    if any(len(lens.distortion) > max(_MODELS) for lens in lenses):
        raise InputError("ROS has no model for more than 8 distortion coefficients.")
    views: list[Any] = [(np.eye(3), np.column_stack([lenses[0].matrix, np.zeros(3)]))]
    if len(lenses) == 2:
        first, second = lenses
        turn = second.rotation @ first.rotation.T
        shift = (second.origin - turn @ first.origin).reshape(3, 1)
        if not shift.any():
            raise InputError(f"{first.source} and {second.source} were not calibrated as a pair.")
        found = cv2.stereoRectify(
            first.matrix,
            first.distortion,
            second.matrix,
            second.distortion,
            first.size,
            turn,
            shift,
        )
        views = [(found[0], found[2]), (found[1], found[3])]

    def matrix(values: np.ndarray) -> dict[str, Any]:
        rows, columns = np.atleast_2d(values).shape
        return {"rows": rows, "cols": columns, "data": values.ravel().tolist()}

    texts = []
    for number, (lens, (rectification, projection)) in enumerate(
        zip(lenses, views, strict=True), 1
    ):
        distortion = np.pad(lens.distortion, (0, len(lens.distortion) == 4))
        values = {
            "image_width": lens.size[0],
            "image_height": lens.size[1],
            "camera_name": f"camera_{number}",
            "camera_matrix": matrix(lens.matrix),
            "distortion_model": _MODELS[len(distortion)],
            "distortion_coefficients": matrix(distortion),
            "rectification_matrix": matrix(rectification),
            "projection_matrix": matrix(projection),
        }
        texts.append(yaml.safe_dump(values, sort_keys=False, default_flow_style=None, width=400))
    return texts
