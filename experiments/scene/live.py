"""Following a run through its log alone, so that the control loop never waits for a viewer."""

import io
import tempfile
import time
from pathlib import Path

import continuum
from controllers.running.folder import LOG

_TAIL = 32_768  # bytes, which hold the last half second or so


def wait_for_run(folder: Path) -> None:
    while not (folder / LOG).is_file():
        time.sleep(0.1)


class LogTail:
    def __init__(self, folder: Path) -> None:
        self._file, self._size = folder / LOG, 0

    def newest(self) -> continuum.Log | None:
        """The last whole rows, or None if the log has not grown."""
        with self._file.open("rb") as file:
            header, size = file.readline(), file.seek(0, io.SEEK_END)
            if size == self._size:
                return None
            file.seek(max(size - _TAIL, len(header) - 1, 0))
            rows, self._size = file.read().split(b"\n")[1:-1], size
        if not rows:
            return None
        with tempfile.TemporaryDirectory() as folder:
            excerpt = Path(folder) / LOG
            excerpt.write_bytes(header + b"\n".join(rows[-10:]) + b"\n")
            return continuum.read_log(excerpt)
