import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import settings

# Compiled code is shared between test processes and kept between runs.
CACHE = Path(__file__).parents[1] / ".softarm_cache"
os.environ["SOFTARM_CACHE"] = str(CACHE)
os.environ["JAX_COMPILATION_CACHE_DIR"] = str(CACHE / "jax")
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of public measurements."""
    if not os.environ.get("SOFTARM_DATA"):
        pytest.skip("SOFTARM_DATA does not name the folder of public measurements")
    return Path(os.environ["SOFTARM_DATA"]).resolve()


@pytest.fixture(scope="session")
def make_arm():
    """Arms like the one that peers are compared on, with any keys changed."""
    import continuum

    def make(mount="hanging", payload=0.0, young=0.5e6, density=1070, viscosity=2e3, **segment):
        usual = {
            "repeat": 3,
            "length": 0.1,
            "radius": 0.015,
            "material": {"young": young, "density": density, "viscosity": viscosity},
            "chambers": {"count": 3, "radius": 0.005, "offset": 0.008, "max_pressure": 150e3},
        }
        return continuum.Arm(mount=mount, payload=payload, segments=[usual | segment])

    return make


def _require_tools(group):
    """In CI their absence is a failure."""
    script = Path(__file__).parents[1] / "scripts/install-tools"
    command = [script, group, "--check"]
    checked = sys.platform == "linux" and subprocess.run(command, capture_output=True)
    if not checked or checked.returncode:
        reason = checked.stderr.decode().strip() if checked else "these tools need Linux"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def avr_tools():
    _require_tools("firmware")


@pytest.fixture(scope="session")
def browser_tools():
    _require_tools("browser")


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def softarm(capsys, tmp_path, monkeypatch):
    """Runs the command in this process, in an empty folder."""
    from experiments.cli import main

    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Result(stop.value.code, *capsys.readouterr())

    return run
