"""Train a policy to reach, by gradients through the simulation. Then run it on another simulator.

The plant is a PyElastica rod that differs from the arm file, and stands in for a real arm. It is
used to calibrate and to test, and never to train. This needs the extras `learning` and `bench`.
"""

import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import optax

import continuum
import controllers
from experiments.benchmarks.column import BENCHMARK_ARM
from experiments.benchmarks.plants import ElasticaArm
from experiments.environments import Reach

EPISODES, LANES, HORIZON, HIDDEN = 80, 2, 50, 64  # each update differentiates through 50 steps
TARGETS, HOLD = 50, 3.0  # of the test, and the time for each [s]

rough = continuum.load_arm(BENCHMARK_ARM)
with tempfile.TemporaryDirectory() as folder:
    log = controllers.record_calibration(rough, ElasticaArm(), folder, quick=True)
arm = continuum.calibrate(rough, log, quick=True).arm

began, task = time.perf_counter(), Reach(arm, tolerance=3.2e-3)
windows = task.steps // HORIZON
schedule = optax.cosine_decay_schedule(0.1, EPISODES * windows, alpha=0.02)
optimiser = optax.chain(
    optax.zero_nans(), optax.clip_by_global_norm(0.3), optax.contrib.muon(schedule, beta=0.8)
)


def loss(layers, episode):
    def step(episode, _):
        (first, bias), (second, offset) = layers
        action = jnp.tanh(episode.observation @ first + bias) @ second + offset
        episode = task.step(episode, action)
        return episode, (episode.reward, episode.distance / arm.length, action)

    episode, (rewards, distances, actions) = jax.lax.scan(step, episode, length=HORIZON)
    # The last second at a target counts most. A clipped action has no gradient, so a small cost
    # draws it back.
    return -rewards.mean() + 2 * distances[-20:].mean() + 0.01 * jnp.mean(actions**2), episode


@jax.jit
def update(layers, state, gradients):
    mean = jax.tree.map(lambda *each: sum(each) / LANES, *gradients)
    changes, state = optimiser.update(mean, state, layers)
    return optax.apply_updates(layers, changes), state


inputs, outputs = task.observation_size, task.action_size
first = jax.random.normal(jax.random.key(0), (inputs, HIDDEN)) / inputs**0.5
layers = [(first, jnp.zeros(HIDDEN)), (jnp.zeros((HIDDEN, outputs)), jnp.zeros(outputs))]
state, reset = optimiser.init(layers), jax.jit(task.reset)
gradient = jax.jit(jax.grad(loss, has_aux=True)).lower(layers, reset(jax.random.key(0))).compile()
threads = ThreadPoolExecutor(LANES)  # on a CPU, a vmap would keep to one core
for number, keys in enumerate(jax.random.split(jax.random.key(1), (EPISODES, LANES)), 1):
    episodes, distances = map(reset, keys), []
    for _ in range(windows):
        gradients, episodes = zip(*threads.map(gradient, [layers] * LANES, episodes), strict=True)
        layers, state = update(layers, state, gradients)
        distances += [episode.distance for episode in episodes]
    if number % 20 == 0:
        print(f"episode {number}: {np.mean(distances) * 1e3:.1f} mm from the targets", flush=True)
print(f"Trained in {time.perf_counter() - began:.0f} s, with compiling.")
controllers.NetworkPolicy(layers, arm, "reach", task.rate).save("policy.npz")
continuum.save_arm(arm, "policy-arm.toml")

# New targets, each a jump from the last. The error is the largest in a target's last half second.
targets = np.array(Reach(arm, spread=0, duration=2.5 * TARGETS).reset(jax.random.key(2)).course)
ends = HOLD * np.arange(TARGETS + 1)
path = controllers.Path(ends.repeat(2)[1:-1], targets.repeat(2, axis=0))
warnings.filterwarnings("ignore", ".*too fast for the valves")  # as a jump is meant to be
with tempfile.TemporaryDirectory() as folder:
    run = controllers.track(arm, path, ElasticaArm(seed=1), folder, controller="policy.npz")
times, errors = run.on_path(true=True)[0], run.errors(true=True)
errors = np.array([errors[(times > end - 0.5) & (times < end - 1e-3)].max() for end in ends[1:]])
for name, error in ("mean", errors.mean()), ("worst", errors.max()):
    print(f"On the plant, {name} of {TARGETS}: {error * 1e3:.2f} mm, {error / arm.length:.2%}")
