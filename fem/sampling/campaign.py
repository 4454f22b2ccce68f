"""What to solve for an arm's surrogate: each kind of segment alone, then the whole arm.

The jobs run on an executor, and each result is kept on this machine's disk as it arrives.
"""

import concurrent.futures
import contextlib
import hashlib
import io
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from continuum.arm.actuators.base import ATMOSPHERE
from continuum.arm.composite import section_properties
from continuum.arm.description import GRAVITY, Arm
from continuum.bounds import Bounds
from continuum.errors import ConvergenceError, SoftarmError
from continuum.files.disk import write_atomically
from continuum.surrogate.samples import ArmSamples, SegmentData, SegmentSamples
from fem.sampling.walks import Ranges, Specimen, inflate, visit, wander
from fem.solving.adaptivity import ACCURACIES, TOLERANCE, Accuracy
from fem.solving.solid import Loads
from fem.specimen import mesh_of, rubbers_of

FORMAT = 1

_LEGS = 3  # in a walk, which is what an interruption can lose
_SHORT_OF_BALLOONING = 0.92, 0.98  # of its pressure: well short, unless the arm's limit is closer
_HEADROOM = 1.15  # over the pressure limit, as calibration may find the real arm softer


class Job(NamedTuple):
    """One call for a worker: `function(specimen, *arguments)`."""

    function: Callable[..., Any]  # one of those in walks.py
    specimen: Specimen
    arguments: tuple[Any, ...]

    def file_name(self) -> str:
        """The same only for the same work. The folder must be one for this state of the code."""
        mesh, rubbers, accuracy = self.specimen
        plates = [(plate.mass, plate.centre) for plate in mesh.plates]
        with np.printoptions(precision=9, floatmode="unique"):
            text = repr((FORMAT, rubbers, accuracy, plates, self.arguments))
        digest = hashlib.sha256(text.encode())
        for array in (mesh.points.round(10) + 0.0, mesh.cells, mesh.held, mesh.wall_chambers):
            digest.update(array.tobytes())
        digest.update(mesh.cell_rubbers.tobytes())
        digest.update(b"" if mesh.layer is None else mesh.layer.tobytes())
        return f"{self.function.__name__}-{digest.hexdigest()[:20]}.npz"


def run_jobs(
    jobs: Sequence[Job],
    executor: concurrent.futures.Executor,
    folder: Path,
    progress: Callable[[float], None],
) -> list[Any]:
    """Each job's result. Those that `folder` holds already are not run again."""
    files = [folder / job.file_name() for job in jobs]
    results = [_load(file) for file in files]
    running = {
        executor.submit(job.function, job.specimen, *job.arguments): index
        for index, job in enumerate(jobs)
        if results[index] is None
    }
    failure = None
    for future in concurrent.futures.as_completed(running):
        try:
            results[running[future]] = result = future.result()
        except Exception as error:  # the other jobs go on, and their results are kept
            failure = error
            continue
        content = io.BytesIO()
        np.savez(content, format=FORMAT, **result._asdict())
        write_atomically(files[running[future]], content.getvalue())
        progress(sum(result is not None for result in results) / len(jobs))
    if isinstance(failure, SoftarmError):
        raise failure
    if failure:
        raise SoftarmError(
            f"a worker failed ({type(failure).__name__}: {failure!s:.200}). Each needs softarm, "
            "dolfinx and 1 to 4 GB. Finished solves are kept: run the command again to resume."
        )
    return results


def _load(file: Path) -> SegmentSamples | ArmSamples | None:
    damaged = (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile)
    with contextlib.suppress(*damaged), file.open("rb") as opened, np.load(opened) as arrays:
        kind: Any = ArmSamples if "tips" in arrays else SegmentSamples
        return kind._make(arrays[name] for name in kind._fields)
    return None


def specimen_of(arm: Arm, mesh: str) -> Specimen:
    """The arm as drawn: a surrogate is of that, and a calibration then corrects it."""
    arm = arm.uncalibrated()
    return Specimen(mesh_of(arm, mesh), rubbers_of(arm), ACCURACIES[mesh])


def _for_samples(specimen: Specimen) -> Specimen:
    """There are dozens, so by default each is refined only until its estimate holds.

    A graded mesh is refined once: where the loads cancel, a share of the tip's motion would ask for
    far more. The whole arm's checks are refined as any solve is, and so show what this leaves.
    """
    accuracy = specimen.accuracy
    if accuracy == ACCURACIES["default"]:
        accuracy = Accuracy(TOLERANCE, TOLERANCE, 0)
    return specimen._replace(accuracy=accuracy and accuracy._replace(once=specimen.mesh.graded))


def whole_arm_job(arm: Arm, specimen: Specimen, pressures: np.ndarray) -> Job:
    """Visits (n, channels) pressures [Pa], on the arm's own mount and with its payload."""
    feeds = arm.chamber_channels
    weights = Loads(np.zeros(len(feeds)), arm.gravity_vector, arm.payload * arm.gravity_vector)
    return Job(visit, specimen, (pressures, feeds, weights))


def check_jobs(arm: Arm, mesh: str, bounds: Bounds, count: int) -> list[Job]:
    """A job for each of `count` random poses, within these bounds."""
    whole = specimen_of(arm, mesh) if count else None
    poses = bounds.denormalise(np.random.default_rng(0).beta(0.7, 0.7, (count, 1, arm.channels)))
    return [whole_arm_job(arm, whole, pose) for pose in poses if whole]


def sample_arm(
    arm: Arm,
    mesh: str,
    walks: int,
    checks: int,
    executor: concurrent.futures.Executor,
    folder: Path,
    progress: Callable[[float], None],
) -> tuple[dict[str, SegmentData], list[ArmSamples]]:
    """`walks` to train each kind of segment on, by fingerprint, and `checks` whole-arm poses."""
    kinds = arm.kinds_of_segment()
    alone = {key: arm.segment_alone(places[0]) for key, places in kinds.items()}
    specimens = {key: _for_samples(specimen_of(alone[key], mesh)) for key in kinds}
    ranges = {key: _ranges(arm, places) for key, places in kinds.items()}

    def run(jobs: list[tuple[str, Job]], start: float, end: float) -> dict[str, list]:
        keys, work = zip(*jobs, strict=True)
        found = run_jobs(work, executor, folder, lambda s: progress(start + (end - start) * s))
        return {key: [f for k, f in zip(keys, found, strict=True) if k == key] for key in keys}

    # Ballooning and collapse are found first, so that no walk wastes its time beyond them.
    inflations = [
        (key, Job(inflate, specimens[key], (ranges[key], peak)))
        for key in kinds
        for peak in _peaks(alone[key].channels, ranges[key])
    ]
    inflated = run(inflations, 0.0, 0.1)
    bounds = arm.bounds
    for key, places in kinds.items():
        peaks = _peaks(alone[key].channels, ranges[key])
        ranges[key] = _stable(ranges[key], peaks, inflated[key], places[0])
        feeds = arm.chamber_channels[np.isin(arm.chamber_segments, places)]
        here = np.isin(np.arange(arm.channels), feeds)
        within = bounds.limited_to(
            Bounds(*np.outer([-ranges[key].vacuum, ranges[key].pressure], here))
        )
        bounds = Bounds(*np.where(here, within, bounds))

    jobs = [("arm", job) for job in check_jobs(arm, mesh, bounds, checks)]
    for key in kinds:
        chambers = alone[key].channels
        for seed in range(walks + max(walks // 4, 1)):
            jobs.append((key, Job(wander, specimens[key], (ranges[key], chambers, _LEGS, seed))))
    walked = run(jobs, 0.1, 1.0)

    data = {}
    for key in kinds:
        training = _joined(inflated[key] + walked[key][:walks], ranges[key])
        held_out = _joined(walked[key][walks:], ranges[key])
        held_out = SegmentSamples._make(column[1:] for column in held_out)  # rest is no test
        data[key] = SegmentData(alone[key], *ranges[key][:2], training, held_out)
    return data, walked.get("arm", [])


def _peaks(chambers: int, ranges: Ranges) -> list[tuple[float, ...]]:
    """The first chamber, the first half of them, and all, at each end of the range [Pa]."""
    counts = sorted({min(1, chambers), -(-chambers // 2), chambers})
    ends = [end for end in (ranges.pressure, -ranges.vacuum) if end] or [0.0]
    return [(end,) * count + (0.0,) * (chambers - count) for end in ends for count in counts]


def _ranges(arm: Arm, places: list[int]) -> Ranges:
    """For the segments at these places in the chain, which are alike."""
    segment, chain = arm.chain[places[0]], arm.chain
    weakest = np.linalg.eigvalsh(section_properties(segment).transformed_moment)[0]
    bending = segment.solid.young * weakest
    # Room for loads that the arm file does not have yet. A CAD body's stiffness is not known.
    weight = GRAVITY * (arm.mass_beyond(-1) - arm.payload)
    spare = weight if arm.cad else max(0.6 * weight, 1.5 * bending / arm.length**2)
    beyond = arm.length - sum(s.length + s.cap.length for s in chain[: places[0]]) - segment.length
    limits = [end for at in places for t in chain[at].chamber_tables for end in t.pressure_range]
    return Ranges(
        pressure=_HEADROOM * max(limits, default=0.0),
        vacuum=min(_HEADROOM * abs(min(limits, default=0.0)), ATMOSPHERE),
        force=float(GRAVITY * (arm.mass_beyond(places[0]) + arm.payload) + spare),
        lever=0.0 if arm.cad else max(0.8 * beyond, segment.outer_radius),
        buckling=float((0.1 if arm.cad else 0.5) * bending / segment.length),
    )


def _stable(
    ranges: Ranges, peaks: list[tuple[float, ...]], inflated: list[SegmentSamples], place: int
) -> Ranges:
    """Cut short of where any inflation toward its peak stopped."""
    ends = []
    for sign, key, most in ((1, "max", ranges.pressure), (-1, "min", ranges.vacuum)):
        runs = [run for peak, run in zip(peaks, inflated, strict=True) if sign * sum(peak) > 0]
        reached = min((np.abs(run.pressures[:, 0]).max() for run in runs), default=0.0)
        if reached < 0.1 * most:
            raise ConvergenceError(
                f"segment {place + 1} is unstable from about {sign * reached / 1e3:.3g} kPa, far "
                f"short of its {key}_pressure. Find its limit with softarm fem, and set "
                f"{key}_pressure to that."
            )
        short = np.clip(most / _HEADROOM, *np.multiply(_SHORT_OF_BALLOONING, reached))
        ends.append(most if reached >= most * (1 - 1e-9) else float(short))
    return ranges._replace(pressure=ends[0], vacuum=ends[1])


def _joined(parts: list[SegmentSamples], ranges: Ranges) -> SegmentSamples:
    """The states within range. Each part starts at rest, and that is kept only once."""
    columns = [
        np.concatenate([first, *(other[1:] for other in others)])
        for first, *others in zip(*parts, strict=True)
    ]
    pressures = columns[0][:, 0] * (1 - 1e-9)
    within = ((-ranges.vacuum <= pressures) & (pressures <= ranges.pressure)).all(1)
    return SegmentSamples._make(column[within] for column in columns)
