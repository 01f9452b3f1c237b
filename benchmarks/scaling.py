"""What the buffer's size and torch's thread count cost: ``python -m benchmarks.scaling``."""

import time
from functools import partial
from timeit import repeat

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_pcl import PCL
from sb3_pcl.buffer import TrajectoryBuffer
from sb3_pcl.trajectories import Trajectories

LENGTH, CALLS = 100, 2000


def buffer_costs(steps: int) -> str:
    """A full buffer of 8-number observations."""
    buffer, episodes = TrajectoryBuffer(steps, spaces.Box(0, 1, (8,)), spaces.Discrete(2), "cpu"), steps // LENGTH
    observations, rewards = np.ones((steps + episodes, 8), np.float32), np.random.random(steps)
    endings = np.full(episodes, LENGTH), np.ones(episodes, bool)
    buffer.add_trajectories(Trajectories(observations, np.zeros((steps, 1), int), rewards, *endings))
    one = observations[:1]
    add = partial(buffer.add, one, one, np.zeros((1, 1), int), np.zeros(1), np.zeros(1, bool), [{}])
    sample = partial(buffer.sample, 256, priority_strength=0.5, fresh_share=0.15)
    costs = [min(repeat(call, timer=time.process_time, number=CALLS, repeat=3)) / CALLS * 1e6 for call in (add, sample)]
    return f"{steps:,} steps stored: add {costs[0]:.0f} us, sample {costs[1]:.0f} us"


def learning_cost(threads: int) -> str:
    th.set_num_threads(threads)
    model, start = PCL("MlpPolicy", "CartPole-v1", seed=0), time.process_time()
    model.learn(10_000)
    return f"torch at {threads} threads: {(time.process_time() - start) / 10_000 * 1e6:.0f} us a step on CartPole"


if __name__ == "__main__":
    print(*map(buffer_costs, (50_000, 5_000_000)), *map(learning_cost, (1, 16)), sep="\n")
