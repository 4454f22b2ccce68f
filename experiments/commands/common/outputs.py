"""Writing results without ever replacing a recording.

A simulated log looks just like a recorded one. So each output leaves its fingerprint in the cache,
and only a file that still has such a fingerprint is replaced without being asked.
"""

import contextlib
import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from continuum.errors import InputError
from continuum.files.disk import write_atomically
from firmware.cache import cache_folder


def _fingerprint(path: Path) -> Path:
    with path.open("rb") as file:
        return cache_folder("outputs") / hashlib.file_digest(file, "sha256").hexdigest()


def check_output(path: Path, inputs: Iterable[Path | None], overwrite: bool) -> None:
    """Call before the work starts, so that none of it is wasted."""
    folder = next(parent for parent in path.resolve().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"{path}: cannot be written, as {folder} is not a writable folder.")
    if not path.exists():
        return
    if not path.is_file():
        raise InputError(f"{path}: is not a file. Name a file for the output.")
    if any(source and source.exists() and path.samefile(source) for source in inputs):
        raise InputError(f"{path}: is also an input, and is kept. Choose another name.")
    with contextlib.suppress(OSError):
        overwrite = overwrite or not path.stat().st_size or _fingerprint(path).exists()
    if not overwrite:
        raise InputError(
            f"{path}: exists already, and may be a recording or your own work. "
            "Choose another name, or add --overwrite."
        )


def check_new_folder(folder: Path) -> None:
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder}: is not empty, and is kept. Name a new folder.")


def write_output(path: Path, content: str | bytes) -> None:
    write_atomically(path, content)
    mark_as_output(path)


def mark_as_output(path: Path) -> None:
    with contextlib.suppress(OSError):  # with no cache, the user is only asked more often
        _fingerprint(path).touch()
