"""Policies that the entries in benchmarks/peers.yml name."""

from typing import Any

import torch as th
from gymnasium import spaces
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.dqn.policies import DQNPolicy


class OneConvolution(BaseFeaturesExtractor):
    """16 filters of 3x3, over a channels-last picture."""

    def __init__(self, observation_space: spaces.Box) -> None:
        height, width, channels = observation_space.shape
        super().__init__(observation_space, 16 * (height - 2) * (width - 2))
        self.convolution = th.nn.Conv2d(channels, 16, 3)

    def forward(self, observations: th.Tensor) -> th.Tensor:
        return self.convolution(observations.permute(0, 3, 1, 2)).relu().flatten(1)


class MinAtarPolicy(DQNPolicy):
    """DQN's network in the MinAtar paper."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        defaults: dict[str, Any] = {"features_extractor_class": OneConvolution, "net_arch": [128]}
        super().__init__(*arguments, **defaults | keywords)


class LongMemoryPolicy(RecurrentActorCriticPolicy):
    """MlpLstmPolicy with "chrono" gate biases (Tallec and Ollivier 2018), for memories of up to about 32 steps.

    With torch's own biases a cell keeps half of its content at each step, so that a cue is gone after 20.
    """

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        for lstm in filter(None, (self.lstm_actor, self.lstm_critic)):
            input_gate, forget_gate, _, _ = lstm.get_parameter("bias_ih_l0").detach().chunk(4)
            input_gate.copy_(-forget_gate.uniform_(1, 32).log_())
