"""A long run with a full buffer, to show any leak, slowing or collapse: ``python -m benchmarks.soak``."""

import resource
import time

import gymnasium as gym
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_pcl import PCL

_ENV, _STRETCHES, _STEPS = "CartPole-v1", 20, 100_000


def main() -> None:
    model, eval_env = PCL("MlpPolicy", gym.make(_ENV), seed=100), make_vec_env(_ENV, 10, seed=0)
    print("| Steps | Stored | CPU µs a step | Peak MB | Return |\n|---|---|---|---|---|")
    for _ in range(_STRETCHES):
        start = time.process_time()
        model.learn(_STEPS, reset_num_timesteps=False)
        cost = (time.process_time() - start) / _STEPS * 1e6
        megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024  # Linux counts in kB
        stored, (mean_return, _) = model.replay_buffer.size(), evaluate_policy(model, eval_env, 10)
        print(f"| {model.num_timesteps:,} | {stored:,} | {cost:.0f} | {megabytes} | {mean_return:.0f} |", flush=True)


if __name__ == "__main__":
    main()
