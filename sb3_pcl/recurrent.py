"""PCL's policies with memory, under sb3-contrib's names."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import CombinedExtractor, NatureCNN
from stable_baselines3.common.type_aliases import Schedule

from sb3_pcl.arguments import whole_number
from sb3_pcl.memory import Memory, Remembering, Sequences, State
from sb3_pcl.networks import PiVNetwork
from sb3_pcl.policies import PCLPolicy
from sb3_pcl.trajectories import Batch

# Steps of a window after its burn-in.
_WINDOW = 32


class RecurrentPCLPolicy(PCLPolicy):
    """A ``PCLPolicy`` whose trunk also reads an LSTM, which sees each observation and the action before it.

    Replay stores no hidden state, so none goes stale: each network unrolls its own.

    :param lstm_hidden_size: The LSTM's width.
    :param n_lstm_layers: Its depth.
    :param burn_in: A replayed step is unrolled from its episode's start or from at least this many steps before it,
        and its gradient goes all that way back.
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        *,
        lstm_hidden_size: int = 64,
        n_lstm_layers: int = 1,
        burn_in: int = 32,
        **kwargs: Any,
    ) -> None:
        if not kwargs.get("share_features_extractor", True):
            raise ValueError("pi and V share one memory, so an LSTM policy needs share_features_extractor=True.")
        if unused := kwargs.keys() & {"shared_lstm", "enable_critic_lstm", "lstm_kwargs"}:
            raise ValueError(f"pi and V share one plain LSTM here: leave {sorted(unused)} out of policy_kwargs.")
        self.lstm_hidden_size = whole_number("lstm_hidden_size", lstm_hidden_size, 1)
        self.n_lstm_layers = whole_number("n_lstm_layers", n_lstm_layers, 1)
        self.burn_in = whole_number("burn_in", burn_in, 1)
        super().__init__(observation_space, action_space, lr_schedule, **kwargs)

    @property
    def _cue_width(self) -> int:
        return (self.codec.mask_width or self.codec.dimensions) + 1

    def _make_network(self, is_clone: bool = False) -> PiVNetwork:
        def make_extractor() -> Remembering:
            lstm = self.lstm_hidden_size, self.n_lstm_layers, self.n_lstm_layers * is_clone
            return Remembering(self.make_features_extractor(), self._cue_width, *lstm)

        return PiVNetwork(make_extractor, True, self.net_arch, self.make_tower, self.distribution.inputs)

    def state_shapes(self, rows: int) -> list[tuple[int, int, int]]:
        """The clone of a logger has a memory of its own, which follows the policy's as further layers."""
        hidden = self.n_lstm_layers * (1 if self.support is None else 2), rows, self.lstm_hidden_size
        return [hidden, hidden, (1, rows, self._cue_width)]

    def recall(self, rows: int, state: State | None = None, episode_start: Any = None) -> Memory:
        shapes = self.state_shapes(rows)
        if state is None:
            return Memory(self.distribution, *(th.zeros(shape, device=self.device) for shape in shapes))
        if (found := [np.shape(part) for part in state] if np.iterable(state) else state) != shapes:
            raise ValueError(
                f"state must be what predict() returned for as many observations, with shapes {shapes}, not {found}. "
                "Pass None to start."
            )
        memory = Memory(self.distribution, *(th.asarray(np.array(each, np.float32)).to(self.device) for each in state))
        if episode_start is not None:
            starts = np.array(episode_start, bool).ravel()
            if len(starts) != rows:
                raise ValueError(
                    f"episode_start must have an entry for each of {rows} observations, not {len(starts)}."
                )
            memory.forget(starts)
        return memory

    def window_options(self, path_length: int) -> dict[str, Any]:
        return {"path_length": max(path_length, _WINDOW), "burn_in": self.burn_in}

    def batch_inputs(self, batch: Batch) -> Sequences:
        return Sequences.of(batch, super().batch_inputs(batch), self.distribution)

    def rows(self, inputs: Sequences, steps: slice) -> Sequences:
        assert steps.indices(steps.stop) == (0, steps.stop, 1), "Updates cannot share a batch of sequences."
        return inputs._replace(wanted=steps.stop)

    def surprise(self, inputs: Sequences) -> th.Tensor:
        return super().surprise(inputs.observations)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("lstm_hidden_size", "n_lstm_layers", "burn_in")}
        return super()._get_constructor_parameters() | own


MlpLstmPolicy = RecurrentPCLPolicy


class CnnLstmPolicy(RecurrentPCLPolicy):
    """For images."""

    default_extractor = NatureCNN


class MultiInputLstmPolicy(RecurrentPCLPolicy):
    """For Dict and Tuple observations."""

    default_extractor = CombinedExtractor
