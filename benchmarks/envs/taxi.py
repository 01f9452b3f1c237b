"""Taxi, with its legal actions where sb3-contrib looks for them."""

import gymnasium as gym
import numpy as np
from gymnasium.envs.toy_text.taxi import TaxiEnv


class MaskedTaxi(TaxiEnv):
    def action_masks(self) -> np.ndarray:
        return self.action_mask(self.s).astype(bool)


gym.register("MaskedTaxi-v0", f"{__name__}:MaskedTaxi", max_episode_steps=200)
