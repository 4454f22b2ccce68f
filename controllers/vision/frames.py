"""Where frames come from: a device, a video file, or a folder of images."""

import contextlib
import itertools
import re
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from continuum.errors import InputError, RigError

_IMAGES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".pgm", ".webp")
_SILENCE = 0.75  # a camera that gives nothing new for this long has failed [s]
_WAKING = 5.0  # and this long, for its first frame [s]
_GONE = "gives no frames. Check that it is still plugged in."
_FROZEN = "has frozen: it gives the same image again and again. Unplug it and plug it in again."


class Frame(NamedTuple):
    image: np.ndarray  # BGR
    time: float  # [s]


def as_grey(image: np.ndarray) -> np.ndarray:
    return image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)


def device_of(source: int | str) -> int | str | None:
    """A camera's number or device path. None for a file or a folder."""
    if isinstance(source, int) or source.isdecimal():
        return int(source)
    return source if Path(source).is_char_device() else None


def image_files(source: str) -> list[Path]:
    """Of a folder or of a pattern like photos/left*.jpg, with the numbers in names in order."""
    path = Path(source)
    if not path.exists() and set("*?[") & set(path.name):
        found = list(path.parent.glob(path.name))
    else:
        found = list(path.glob("*")) if path.is_dir() else [path]
    files = [file for file in found if file.suffix.lower() in _IMAGES]
    return sorted(
        files, key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(20), file.name.lower())
    )


def recorded(source: str, rate: float | None = None) -> Iterator[Frame]:
    """Every frame, timed from the first. Images need a `rate` [Hz], and a video has its own."""
    if files := image_files(source):
        for index, file in enumerate(files):
            data = np.fromfile(file, np.uint8) if file.is_file() else np.zeros(0)
            image = cv2.imdecode(data, cv2.IMREAD_COLOR) if data.size else None
            if image is None:
                raise InputError(
                    f"{file}: cannot be read as an image. Remove it, or save it again."
                )
            yield Frame(image, index / (rate or 30.0))
        return
    if not Path(source).is_file():
        raise InputError(f"{source}: is no camera's number, video file, or folder of images.")
    video, index = cv2.VideoCapture(str(Path(source).resolve())), 0
    try:
        while (grabbed := video.read())[0]:
            # A phone's rate varies, so each frame's own time is used.
            when = index / rate if rate else video.get(cv2.CAP_PROP_POS_MSEC) / 1e3
            yield Frame(grabbed[1], when)
            index += 1
    finally:
        video.release()
    if not index:
        raise InputError(f"{source}: cannot be read as a video. Save it as MP4 or AVI.")


def open_device(device: int | str, size: tuple[int, int] | None, rate: float | None) -> Any:
    capture = cv2.VideoCapture(device)
    if not capture.isOpened():
        raise RigError(
            f"camera {device}: cannot be opened. Check its cable and its number, and that no other "
            "program has it."
        )
    # Uncompressed, most webcams manage only 10 frames a second at 720p.
    capture.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*"MJPG"))
    capture.set(cv2.CAP_PROP_AUTOFOCUS, 0)  # focusing changes the focal length
    if size:
        capture.set(cv2.CAP_PROP_FRAME_WIDTH, size[0])
        capture.set(cv2.CAP_PROP_FRAME_HEIGHT, size[1])
    capture.set(cv2.CAP_PROP_FPS, rate or 60)
    return capture


class Capture:
    """Reads a source on its own thread, so that no backlog builds up. A recording is replayed.

    Frames are stamped with `time.monotonic` as they arrive.
    """

    def __init__(
        self, source: int | str, size: tuple[int, int] | None = None, rate: float | None = None
    ) -> None:
        device = device_of(source)
        self.name = str(source) if device is None else f"camera {device}"
        self._stopping, self._arrived = threading.Event(), threading.Condition()
        self._newest: Frame | None = None
        self._deadline, self._trouble = time.monotonic() + _WAKING, _GONE
        self._fault: Exception | None = None
        if device is None:
            images = self._replayed(str(source), rate)
        else:
            images = self._live(open_device(device, size, rate))
        self._thread = threading.Thread(target=self._run, args=[images], daemon=True)
        self._thread.start()

    def next(self) -> Frame:
        """Waits for a frame that has not been handed over yet. Raises if none is coming."""
        with self._arrived:
            while self._newest is None:
                if self._fault:
                    raise self._fault
                if time.monotonic() > self._deadline or self._stopping.is_set():
                    raise RigError(f"{self.name}: {self._trouble}")
                self._arrived.wait(0.05)
            frame, self._newest = self._newest, None
            return frame

    def close(self) -> None:
        self._stopping.set()
        self._thread.join(1.0)

    def _run(self, images: Iterator[np.ndarray]) -> None:
        last = None
        try:
            for image in images:
                now, sample = time.monotonic(), image[::7, ::7].copy()
                # A live image always has fresh noise, so one that repeats exactly is an old one.
                if last is not None and np.array_equal(sample, last):
                    self._trouble = _FROZEN
                    continue
                with self._arrived:
                    self._newest, self._deadline = Frame(image, now), now + _SILENCE
                    self._trouble, last = _GONE, sample
                    self._arrived.notify()
        except Exception as error:  # told to whoever waits for a frame
            self._fault = error

    def _live(self, device: Any) -> Iterator[np.ndarray]:
        try:
            while not self._stopping.is_set():
                good, image = device.read()
                if good:
                    yield image
                else:
                    self._stopping.wait(0.02)
        finally:
            device.release()

    def _replayed(self, source: str, rate: float | None) -> Iterator[np.ndarray]:
        began = time.monotonic()
        for frame in recorded(source, rate):
            if self._stopping.wait(max(began + frame.time - time.monotonic(), 0)):
                return
            yield frame.image
        raise RigError(f"{self.name}: has ended.")


@contextlib.contextmanager
def captured(
    sources: Sequence[int | str], sizes: Sequence[tuple[int, int]], rate: float | None
) -> Iterator[Callable[[], tuple[list[np.ndarray], float]]]:
    """Yields a function that waits for the newest image of each source, and gives their time."""
    with contextlib.ExitStack() as stack:
        captures = [
            stack.enter_context(contextlib.closing(Capture(source, size, rate)))
            for source, size in zip(sources, sizes, strict=True)
        ]

        def newest() -> tuple[list[np.ndarray], float]:
            frames = [capture.next() for capture in captures]
            return [frame.image for frame in frames], sum(f.time for f in frames) / len(frames)

        yield newest


def moments(
    sources: Sequence[int | str], sizes: Sequence[tuple[int, int]], rate: float | None = None
) -> Generator[tuple[list[np.ndarray], float], None, None]:
    """Each source's image and the time from the first [s]: all of a recording, or the newest live.

    `sizes` [px] are asked of live cameras, which stay open until the generator is closed.
    """
    if device_of(sources[0]) is None:
        for frames in zip(*(recorded(str(source), rate) for source in sources), strict=False):
            yield [frame.image for frame in frames], frames[0].time
        return
    with captured(sources, sizes, rate) as newest:
        first = newest()
        for images, now in itertools.chain([first], iter(newest, None)):
            yield images, now - first[1]
