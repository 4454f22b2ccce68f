"""A learned policy, and the file that stores one."""

import dataclasses
import io
import json
import zipfile
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import continuum
from continuum.errors import InputError, suggest
from continuum.files.disk import PathLike, first_bytes, write_atomically
from continuum.files.schema import checked_table
from controllers.laws.observation import PREVIEWS, RATE, observation_size

FORMAT = 1
_LIMIT_MB = 64
_DESIGN = {"mount", "gravity", "payload", "segments"}  # the keys that say which arm it is


class Policy:
    """Subclass it and give `act`, to run as a controller what was trained in an environment."""

    task: str = "reach"  # the environment's: 'reach' or 'track'
    rate: float = RATE  # likewise [Hz]
    arm: continuum.Arm | None = None  # if this is given, any other arm is refused

    def act(self, observation: np.ndarray) -> ArrayLike:
        """The (channels,) action, from -1 to 1, for a float32 observation."""
        raise NotImplementedError("a Policy needs the method act(observation)")


@dataclasses.dataclass(frozen=True, eq=False)
class NetworkPolicy(Policy):
    """A multilayer perceptron, with tanh after every layer but the last. It can be stored.

    Each of the `layers` is weights (inputs, outputs) and biases (outputs,).
    """

    layers: Sequence[tuple[Any, Any]]
    arm: continuum.Arm = dataclasses.field()
    task: str = "reach"
    rate: float = RATE

    def __post_init__(self) -> None:
        layers = [tuple(np.array(part, np.float32) for part in layer) for layer in self.layers]
        object.__setattr__(self, "layers", layers)
        _check_task_and_rate(self)
        size = inputs = observation_size(len(PREVIEWS[self.task]), self.arm.channels)
        for number, (weights, biases) in enumerate(layers, 1):
            outputs = self.arm.channels if number == len(layers) else biases.size
            if (weights.shape, biases.shape) != ((size, outputs), (outputs,)):
                raise InputError(
                    f"layer {number} has weights {weights.shape} and biases {biases.shape}, where "
                    f"({size}, {outputs}) and ({outputs},) are needed. To {self.task}, this arm "
                    f"has {inputs} observations and {self.arm.channels} actions."
                )
            size = outputs
        if not layers or not all(np.isfinite(part).all() for layer in layers for part in layer):
            raise InputError("the policy needs layers, whose numbers are finite. Train it again.")

    def act(self, observation: np.ndarray) -> np.ndarray:
        values = observation
        for weights, biases in self.layers[:-1]:
            values = np.tanh(values @ weights + biases)
        return values @ self.layers[-1][0] + self.layers[-1][1]

    def save(self, path: PathLike) -> None:
        """Write it as a NumPy .npz archive, with its task, rate and arm."""
        arm = self.arm.model_dump_json(include=_DESIGN | {"calibration"}, exclude_defaults=True)
        arrays: dict[str, Any] = {"format": FORMAT, "task": self.task, "rate": self.rate}
        for number, (weights, biases) in enumerate(self.layers, 1):
            arrays |= {f"weights{number}": weights, f"biases{number}": biases}
        np.savez(content := io.BytesIO(), arm=arm, **arrays)
        write_atomically(path, content.getvalue())


def load_policy(path: PathLike) -> NetworkPolicy:
    """Read what `NetworkPolicy.save` wrote. Raises InputError for anything else."""
    first_bytes(path, _LIMIT_MB)
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(each.file_size for each in archive.infolist()) > _LIMIT_MB * 2**20:
                raise InputError(f"unpacks to more than the limit of {_LIMIT_MB} MB.")
        with np.load(path, allow_pickle=False) as stored:
            if (version := stored["format"].item()) not in range(1, FORMAT + 1):
                raise InputError(
                    f"format {version!r:.60} is not one that this softarm reads (up to {FORMAT}). "
                    "Upgrade softarm."
                )
            numbers = range(1, sum(name.startswith("weights") for name in stored) + 1)
            return NetworkPolicy(
                [(stored[f"weights{number}"], stored[f"biases{number}"]) for number in numbers],
                checked_table(json.loads(str(stored["arm"])), continuum.Arm, "its arm"),
                str(stored["task"]),
                float(stored["rate"]),
            )
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except Exception:  # NumPy and zipfile have many ways to say that a file is damaged
        raise InputError(
            f"{path}: is not a policy that softarm stored, or is damaged. Write one with "
            "NetworkPolicy.save, or run another library's as file.py:Class."
        ) from None


def _check_task_and_rate(policy: Policy) -> None:
    if policy.task == "grasp":
        raise InputError(
            "a policy for grasping must see its object, and a rig measures only the tip. Use one "
            "for reaching or tracking."
        )
    if policy.task not in PREVIEWS:
        advice = suggest(str(policy.task), ["reach", "track"])
        raise InputError(f"there is no task '{policy.task}'. {advice}")
    check_rate(policy.rate)


def check_rate(rate: Any) -> None:
    """Raises InputError unless a policy can act at this `rate` [Hz]."""
    if not (isinstance(rate, Real) and 5 <= float(rate) <= 200):
        raise InputError(f"a policy's rate must be from 5 to 200 Hz, not {rate!r:.60}.")


def check_suits(policy: Policy, arm: continuum.Arm) -> None:
    """Raises InputError unless it can drive this arm on a rig.

    Another calibration of its own arm will do, while the hoses are in the same order.
    """
    _check_task_and_rate(policy)
    if (trained := policy.arm) is None:
        return
    ours, theirs = (each.model_dump(mode="json", include=_DESIGN) for each in (trained, arm))
    differing = sorted(key for key in _DESIGN if ours[key] != theirs[key])
    if differing or (trained.hoses != arm.hoses).any():
        raise InputError(
            f"the policy was trained for another arm: this one differs in its "
            f"{' and '.join(differing) or 'order of hoses'}. Train one for this arm file."
        )
