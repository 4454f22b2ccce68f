"""Gymnasium environments, over tasks that are pure JAX. Importing this registers them."""

from continuum.errors import require_extra

require_extra("learning", "gymnasium")

import gymnasium  # noqa: E402

from experiments.environments.grasp import Grasp  # noqa: E402
from experiments.environments.task import Episode, Task  # noqa: E402
from experiments.environments.tip_tasks import Reach, Track  # noqa: E402

__all__ = ["Episode", "Grasp", "Reach", "Task", "Track"]

for _task in (Reach, Track, Grasp):
    gymnasium.register(
        f"softarm/{_task.__name__}-v0",
        entry_point="experiments.environments.interface:ArmEnv",
        vector_entry_point="experiments.environments.interface:ArmVectorEnv",
        kwargs={"task": _task.name},
    )
