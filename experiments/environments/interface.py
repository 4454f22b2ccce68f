"""Gymnasium's two interfaces to a task: one environment, and a batch of them."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.utils import seeding
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from continuum.compiled import Packed
from continuum.cores import cores
from continuum.errors import InputError
from continuum.lanes import MOST_LANES, on_accelerator
from continuum.models import Status
from continuum.precision import jit64
from controllers.laws.observation import LARGEST, RATE
from experiments.environments.grasp import Grasp
from experiments.environments.task import Episode, Task
from experiments.environments.tip_tasks import Reach, Track

_TASKS = {task.name: task for task in (Reach, Track, Grasp)}
_METADATA: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": RATE}
_FEWEST_FOR_A_THREAD = 8  # lanes


class _Simulator:
    """What the two share. Its Episodes are NumPy arrays of float64."""

    def __init__(self, name: str, render_mode: str | None, options: dict[str, Any]) -> None:
        if render_mode not in (None, *_METADATA["render_modes"]):
            raise InputError(f"render_mode must be 'rgb_array' or None, not {render_mode!r}.")
        self.task = task = _TASKS[name](**options)
        self.actions = gymnasium.spaces.Box(-1, 1, (task.action_size,), np.float32)
        self.observations = gymnasium.spaces.Box(-LARGEST, LARGEST, (task.observation_size,))
        self._camera = None
        if render_mode:
            from experiments.environments.rendering import Camera

            self._camera = Camera(task)

    def reset(self, random: np.random.Generator) -> Episode:
        return self.task.reset(random.integers(2**32, size=2, dtype=np.uint32))

    def picture(self, episode: Episode) -> np.ndarray | None:
        return self._camera.picture(episode) if self._camera else None


class ArmEnv(gymnasium.Env):
    """One arm. `task` is 'reach', 'track' or 'grasp', and the `options` are that Task's."""

    metadata = _METADATA

    def __init__(self, task: str, render_mode: str | None = None, **options: Any) -> None:
        self._simulator = simulator = _Simulator(task, render_mode, options)
        self.task, self.render_mode = simulator.task, render_mode
        self.action_space, self.observation_space = simulator.actions, simulator.observations
        self.metadata = _METADATA | {"render_fps": self.task.rate}
        self._step = Packed(Task.step, self.task)
        self.episode: Episode | None = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.episode = episode = self._simulator.reset(self.np_random)
        return episode.observation.astype(np.float32), _info(episode)

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        action = _checked(action, (self.task.action_size,))
        self.episode = episode = self._step(_begun(self.episode), action)
        observation, truncated = episode.observation.astype(np.float32), bool(episode.truncated)
        return observation, float(episode.reward), False, truncated, _info(episode)

    def render(self) -> Any:
        return self._simulator.picture(_begun(self.episode))


class ArmVectorEnv(VectorEnv):
    """`num_envs` arms in one compiled step. With the seed s, lane i is an ArmEnv seeded s + i."""

    metadata = _METADATA | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(
        self,
        num_envs: int,
        task: str,
        render_mode: str | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        max_episode_steps: int | None = None,
        **options: Any,
    ) -> None:
        if not (isinstance(num_envs, int | np.integer) and 1 <= num_envs <= MOST_LANES):
            raise InputError(f"num_envs must be from 1 to {MOST_LANES}, not {num_envs!r}.")
        self._simulator = simulator = _Simulator(task, render_mode, options)
        self.task, self.render_mode, self.num_envs = simulator.task, render_mode, num_envs
        self.single_action_space = simulator.actions
        self.single_observation_space = simulator.observations
        self.action_space = batch_space(simulator.actions, num_envs)
        self.observation_space = batch_space(simulator.observations, num_envs)
        self._mode, self._most_steps = AutoresetMode(autoreset_mode), max_episode_steps or np.inf
        self.metadata = _METADATA | {"render_fps": self.task.rate, "autoreset_mode": self._mode}
        self._step_block = Packed(_step_all, self.task)
        # On a CPU each core takes a block of lanes. They are of one size, to compile only once.
        most = max(min(cores(), num_envs // _FEWEST_FOR_A_THREAD), 1)
        self._blocks = max(count for count in range(1, most + 1) if num_envs % count == 0)
        self._randoms = [seeding.np_random()[0] for _ in range(num_envs)]
        self._ended, self._is_compiled = np.zeros(num_envs, bool), False
        self.episodes: Episode | None = None  # with a first axis of lanes

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: Any = None
    ) -> tuple[np.ndarray, dict]:
        """Of every lane, or of those in `options["reset_mask"]`."""
        seeds: Any = [seed] * self.num_envs if seed is None else seed
        if isinstance(seed, int | np.integer):
            super().reset(seed=int(seed))
            seeds = range(seed, seed + self.num_envs)
        lanes = np.asarray((options or {}).get("reset_mask", np.ones(self.num_envs)), bool)
        if len(seeds) != self.num_envs or lanes.shape != (self.num_envs,):
            raise InputError(f"a list of seeds, or a reset_mask, needs {self.num_envs} entries.")
        for lane in np.flatnonzero(lanes):
            if seeds[lane] is not None:
                self._randoms[lane] = seeding.np_random(int(seeds[lane]))[0]
        episodes = self._reset(lanes)
        return episodes.observation.astype(np.float32), _infos(episodes, lanes)

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict]:
        actions = _checked(actions, (self.num_envs, self.task.action_size))
        ended, every = self._ended, np.ones(self.num_envs, bool)
        if self._mode is AutoresetMode.DISABLED and ended.any():
            raise InputError(f"lane {ended.argmax()} has ended. Reset it, with a reset_mask.")
        self.episodes = self._step(_begun(self.episodes), actions)
        episodes = self._reset(ended)
        self._ended = truncated = (episodes.truncated > 0) | (episodes.elapsed >= self._most_steps)
        rewards, infos = episodes.reward.copy(), _infos(episodes, every)
        if self._mode is AutoresetMode.SAME_STEP and truncated.any():
            last = np.full(self.num_envs, None)
            for lane in np.flatnonzero(truncated):
                last[lane] = episodes.observation[lane].astype(np.float32)
            final = {"final_obs": last, "final_info": _infos(episodes, truncated)}
            episodes = self._reset(truncated)
            infos = _infos(episodes, every) | final | {f"_{k}": truncated.copy() for k in final}
        return episodes.observation.astype(np.float32), rewards, ~every, truncated.copy(), infos

    def render(self) -> Any:
        lanes = (_lanes(_begun(self.episodes), lane) for lane in range(self.num_envs))
        return tuple(map(self._simulator.picture, lanes)) if self.render_mode else None

    def _step(self, episodes: Episode, actions: np.ndarray) -> Episode:
        if on_accelerator():  # Packed code keeps to the CPU
            return _step_on_device(self.task, episodes, actions)
        if self._blocks == 1:
            return self._step_block(episodes, actions)
        size = self.num_envs // self._blocks
        blocks = [
            _lanes((episodes, actions), np.s_[i : i + size]) for i in range(0, len(actions), size)
        ]
        # The first call compiles, which two threads must not both do.
        with ThreadPoolExecutor(self._blocks if self._is_compiled else 1) as threads:
            results = list(threads.map(lambda block: self._step_block(*block), blocks))
        self._is_compiled = True
        return jax.tree.map(lambda *leaves: np.concatenate(leaves), *results)

    def _reset(self, lanes: np.ndarray) -> Episode:
        """Start a new episode in each lane that is marked, and return all the lanes."""

        def stacked(*leaves: np.ndarray) -> np.ndarray:
            return np.stack(leaves)

        def replaced(old: np.ndarray, new: np.ndarray) -> np.ndarray:
            (copy := old.copy())[lanes] = new
            return copy

        if lanes.any():
            old = None if lanes.all() else _begun(self.episodes)
            new = [self._simulator.reset(self._randoms[lane]) for lane in np.flatnonzero(lanes)]
            fresh = jax.tree.map(stacked, *new)
            self.episodes = fresh if old is None else jax.tree.map(replaced, old, fresh)
            self._ended = self._ended & ~lanes
        return _begun(self.episodes)


def _step_all(task: Task, episodes: Episode, actions: jax.Array) -> Episode:
    return jax.vmap(task.step)(episodes, actions)


_step_on_device = jit64(_step_all)


def _lanes(tree: Any, which: int | slice) -> Any:
    return jax.tree.map(lambda leaf: leaf[which], tree)


def _begun(episode: Episode | None) -> Episode:
    if episode is None:
        raise gymnasium.error.ResetNeeded("call reset() first.")
    return episode


def _checked(action: Any, shape: tuple[int, ...]) -> np.ndarray:
    try:
        values = np.asarray(action, dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"an action is numbers of shape {shape}, not {action!r:.60}.") from None
    if values.shape != shape:
        raise InputError(f"the action has shape {values.shape}, where {shape} is needed.")
    if not np.isfinite(values).all():
        raise InputError("the action has NaN or an infinity in it. Has the policy diverged?")
    return values


def _info(episode: Episode) -> dict[str, Any]:
    return {
        "distance": float(episode.distance),
        "position": episode.positions[-1, 0].copy(),
        "target": episode.target.copy(),
        "failure": Status(int(episode.status)).cause,
    }


def _infos(episodes: Episode, lanes: np.ndarray) -> dict[str, Any]:
    """The same by lane, each with the mask that Gymnasium asks for."""
    infos = {
        "distance": episodes.distance.copy(),
        "position": episodes.positions[:, -1, 0].copy(),
        "target": episodes.target.copy(),
        "failure": np.array([Status(each).cause for each in episodes.status.tolist()], object),
    }
    return infos | {f"_{name}": lanes.copy() for name in infos}
