"""Every fast model against whole-arm FEM, on poses, mounts and payloads that no training saw."""

import time
from pathlib import Path

import numpy as np

import continuum
from continuum.surrogate.build import build_surrogate
from experiments.cluster import executor
from fem.sampling.campaign import Job, check_jobs, run_jobs, sample_arm, specimen_of, whole_arm_job
from firmware.cache import results_folder

BARE = Path(__file__).with_name("bare.toml")
# Mount, payload as a share of the arm's own mass, and the number of poses.
# FEM finds no stable state for a few of them, and those are left out.
_CASES = (
    ("hanging", 0.0, 8),
    ("hanging", 0.4, 4),
    ("horizontal", 0.0, 4),
    ("horizontal", 0.2, 4),
)
_POSES_A_JOB = 2


def reference_jobs(arm: continuum.Arm, mesh: str) -> list[tuple[continuum.Arm, Job]]:
    """Each job, and the arm as it is mounted and loaded there."""
    random, specimen, jobs = np.random.default_rng(2026), specimen_of(arm, mesh), []
    for mount, share, count in _CASES:
        case = arm.model_copy(update={"mount": mount, "payload": share * arm.mass_beyond(-1)})
        poses = random.beta(0.7, 0.7, (count // _POSES_A_JOB, _POSES_A_JOB, arm.channels))
        jobs += [
            (case, whole_arm_job(case, specimen, arm.bounds.denormalise(rows))) for rows in poses
        ]
    return jobs


def compare(name: str) -> None:
    """FEM solves are kept in the cache, each with the CPU time that it took."""
    folder, quiet = results_folder("samples"), lambda _: None
    with executor(None, None) as pool:
        if name == "bare":
            arm, mesh = continuum.load_arm(BARE), "coarse"
            samples = sample_arm(arm, mesh, 8, 0, pool, folder, quiet)
            arm, more = build_surrogate(arm, mesh, *samples, quiet), []
        else:
            arm, mesh = continuum.load_arm(continuum.example_file(f"{name}-surrogate")), "default"
            more = check_jobs(arm, mesh, arm.bounds, 4)  # as in its build, which only validates
        cases, jobs = zip(*reference_jobs(arm, mesh), *((arm, job) for job in more), strict=True)
        solves = run_jobs(jobs, pool, folder, quiet)

    fem_time = np.concatenate([solved.seconds for solved in solves]).mean()
    print(f"{name}: {sum(len(s.tips) for s in solves)} poses, FEM {fem_time:.0f} s of CPU each")
    for kind in ("pcc", "rod", "surrogate"):
        errors, times = [], []
        for case, solved in zip(cases, solves, strict=True):
            model = continuum.model(case, kind)
            for pressures, tip in zip(solved.pressures, solved.tips, strict=True):
                errors.append(np.linalg.norm(model.tip(pressures) - tip) / arm.length)
                start = time.process_time()
                for _ in range(20):
                    np.asarray(model.tip(pressures))
                times.append((time.process_time() - start) / 20)
        print(
            f"{kind:>10}: {np.sqrt(np.mean(np.square(errors))):.2%} of the length RMS, "
            f"{max(errors):.2%} at worst; {np.mean(times) * 1e3:.2f} ms, "
            f"{fem_time / np.mean(times):,.0f} times faster"
        )
