"""Carrying a policy from the action space seen in logs into an environment's wider one."""

import warnings

import numpy as np
import torch as th

from sb3_pcl.adapting import means_its_numbers
from sb3_pcl.distributions import Cells, Levels
from sb3_pcl.episodes import Labels
from sb3_pcl.masks import carried, packed, unpacked
from sb3_pcl.memory import cues_of
from sb3_pcl.policies import PCLPolicy
from sb3_pcl.trajectories import Trajectories


class Widening:
    """Maps one policy's actions and weights to those of a new one, whose action space holds the old one's."""

    def __init__(self, old: PCLPolicy, new: PCLPolicy, labels: Labels) -> None:
        self._old, self._new = old, new
        self._misfit = ValueError(
            f"The environment's actions, {new.action_space}, do not hold the logs', {old.action_space}. "
            "Read the logs with action_space=env.action_space."
        )
        if old.codec.dimensions != new.codec.dimensions or type(old.distribution) is not type(new.distribution):
            raise self._misfit
        self._labels = labels if means_its_numbers(labels, new.action_space) else Labels()
        # For each dimension, how each new level is a mix of old ones, and whether it is within their range at all.
        mixes, inside = self._mix_cells() if old.codec.choices is None else self._mix_choices()
        self._mixes, self._inside = th.tensor(mixes), th.tensor(inside)

    def actions(self, actions: np.ndarray) -> np.ndarray:
        """From the old network's units to the new one's."""
        return self._new.codec.encode(self._labels.decode_actions(self._old.codec.decode(actions)))

    def trajectories(self, stored: Trajectories) -> Trajectories:
        old, illegal = self._old.codec, stored.illegal
        if illegal is not None:
            illegal = packed(carried(unpacked(illegal, old), old, self._new.codec, self.actions))
        return stored._replace(actions=self.actions(stored.actions), illegal=illegal)

    def state_dict(self) -> dict[str, th.Tensor]:
        """The old weights, with each policy head changed to give the same energies to the same actions."""
        state = {name: tensor.cpu() for name, tensor in self._old.state_dict().items()}
        wanted = th.einsum("idl,dlm->idm", _energy_of_each_output(self._old.distribution), self._mixes)
        offered = _energy_of_each_output(self._new.distribution)
        change = (wanted.flatten(1) @ th.linalg.pinv(offered.flatten(1), rtol=1e-3)).T.float()
        outputs = self._old.distribution.inputs
        for name, tensor in state.items():
            if name.endswith((".tower.head.weight", ".tower.head.bias")):  # V's row, if any, comes last
                state[name] = th.cat((change @ tensor[:outputs], tensor[outputs:]))
            elif name.endswith(".lstm.weight_ih_l0"):  # the last action's columns come last
                cues = self._cue_change()
                state[name] = th.cat((tensor[:, : -len(cues)], tensor[:, -len(cues) :] @ cues), 1)
        state["action_ends"] = self._new.action_ends
        if "support.logged" in state:
            moved = th.einsum("kdl,dlm->kdm", state["support.combinations"].double(), self._mixes)
            state["support.combinations"] = (moved * self._inside).float()
            touched = th.einsum("dl,dlm->dm", state["support.logged"].double(), self._mixes) > 0
            state["support.logged"] = (touched & self._inside).float()
        return state

    def _cue_change(self) -> th.Tensor:
        """The linear map from what a memory holds of an action in the new space to what it held in the old one."""
        old, new = self._old.codec, self._new.codec
        if old.choices is not None:
            places = carried(np.eye(old.mask_width, dtype=bool), old, new, self.actions)
            return th.block_diag(th.tensor(places).float(), th.ones(1, 1))
        corners = np.eye(old.dimensions + 1, old.dimensions)  # these determine an affine map
        before, after = (
            cues_of(self._old.distribution, th.tensor(each)).double() for each in (corners, self.actions(corners))
        )
        return (th.linalg.pinv(after) @ before).T.float()

    def _mix_cells(self) -> tuple[np.ndarray, np.ndarray]:
        lows, highs = self.actions(np.array([[-1.0], [1.0]]).repeat(self._old.codec.dimensions, 1))
        if max(-lows.min(), highs.max()) > 1 + 1e-5:
            raise self._misfit
        if (highs - lows).min() < 1:
            warnings.warn(
                f"The logs' actions, {self._old.action_space}, span under half of the environment's, so the policy is "
                "carried over coarsely. To avoid that, read the logs with action_space=env.action_space.",
                stacklevel=5,
            )
        centres = Cells.centres().double().numpy()
        olds = [low + (centres + 1) / 2 * max(high - low, 1e-6) for low, high in zip(lows, highs, strict=True)]
        mixes = np.array([[np.interp(centres, old, one_hot) for one_hot in np.eye(len(old))] for old in olds])
        return mixes, (centres + Cells.WIDTH / 2 >= lows[:, None]) & (centres - Cells.WIDTH / 2 <= highs[:, None])

    def _mix_choices(self) -> tuple[np.ndarray, np.ndarray]:
        old, new = self._old.codec.choices, self._new.codec.choices
        assert old is not None and new is not None
        levels = np.arange(old.max())[:, None]
        places = self.actions(self._old.codec.every_level())
        if (places < 0).any() or (places >= new).any():
            raise self._misfit
        exists = (levels < old).T[:, :, None]
        same = exists & (places.T[:, :, None] == np.arange(new.max()))
        inside = same.any(1)
        return np.where(inside[:, None], same, exists / old[:, None, None]), inside  # a new choice starts as average


def _energy_of_each_output(distribution: Levels) -> th.Tensor:
    """``(outputs, dimensions, levels)``: energies are linear in the network's outputs."""
    outputs = th.eye(distribution.inputs, device=next(distribution.buffers()).device)
    return (distribution.energies(outputs) - distribution.energies(outputs * 0)).double().cpu()
