"""Demonstrations, from environments that know their own best action."""

import gymnasium as gym

from sb3_pcl import Episodes


def expert_episodes(env_id: str, n_episodes: int = 10, seed: int = 0) -> Episodes:
    """Play an environment that has an ``expert_action()`` method."""
    with gym.make(env_id) as env:
        expert_action = env.get_wrapper_attr("expert_action")
        episodes = Episodes.collect(lambda _: expert_action(), env, n_episodes, seed)
    return episodes
