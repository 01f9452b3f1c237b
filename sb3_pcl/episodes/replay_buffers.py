"""Reads replay buffers: SB3's, and this package's trajectory buffer."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.save_util import load_from_pkl

from sb3_pcl.actions import ActionCodec
from sb3_pcl.episodes import validation as check
from sb3_pcl.episodes.assembly import Rows, assemble
from sb3_pcl.episodes.parts import Caution, Fields, map_parts, unflatten
from sb3_pcl.masks import unpacked
from sb3_pcl.trajectories import Trajectories, load_trajectories

_ZIP_SIGNATURE = b"PK"
_SCALED = 1 + 1e-5


def from_replay_buffer(source: Any, *, scaled_actions: bool = True) -> Fields:
    """Read a replay buffer, oldest step first, one environment after another.

    **A buffer saved by SB3's own algorithms is a pickle, and loading it runs code: give only paths that you trust.**
    A buffer saved by this package holds no pickle.

    :param source: A buffer, such as ``model.replay_buffer``, or the path of a saved one.
    :param scaled_actions: SB3's algorithms store Box actions in [-1, 1]. Pass False for an SB3 buffer that was filled
        by hand with actions in the environment's units.
    """
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        path = path if path.is_file() or path.suffix else path.with_suffix(".pkl")
        with path.open("rb") as file:
            is_zip = file.read(len(_ZIP_SIGNATURE)) == _ZIP_SIGNATURE
        if is_zip:
            return fields_of(*load_trajectories(path))
        source = load_from_pkl(path)
    if not isinstance(source, ReplayBuffer):
        raise ValueError(f"Expected a replay buffer, such as model.replay_buffer, not a {type(source).__name__}.")
    if source.size() == 0:
        raise ValueError("The replay buffer is empty. After loading a model, call load_replay_buffer too.")
    if hasattr(source, "trajectories"):
        return fields_of(source.trajectories(), source.observation_space, source.action_space)
    return _from_transitions(source, scaled_actions)


def fields_of(stored: Trajectories, observation_space: spaces.Space, action_space: spaces.Space) -> Fields:
    """The fields of ``Episodes`` for a trajectory buffer's contents."""
    codec = ActionCodec(action_space)
    fields = {name: getattr(stored, name) for name in ("observations", "rewards", "lengths", "terminated")}
    fields["actions"] = codec.decode(stored.actions)
    fields["action_masks"] = None if stored.illegal is None else unpacked(stored.illegal, codec)
    return fields | {"observation_space": observation_space, "action_space": action_space}


def _from_transitions(buffer: ReplayBuffer, scaled_actions: bool) -> Fields:
    shares_observations = buffer.optimize_memory_usage
    slots = np.roll(np.arange(buffer.buffer_size), -buffer.pos) if buffer.full else np.arange(buffer.pos)
    if shares_observations and buffer.full:
        slots = slots[1:]  # the newest step's next observation has overwritten the oldest step's own
    slot, env = np.tile(slots, buffer.n_envs), np.repeat(np.arange(buffer.n_envs), len(slots))

    def locator(name: str) -> check.Locate:
        return lambda rows, _: ", ".join(f"buffer.{name}[{slot[row]}, {env[row]}]" for row in rows)

    space, action_space = buffer.observation_space, buffer.action_space
    observations = map_parts(lambda part: part[slot, env], buffer.observations)
    if shares_observations:
        following = buffer.observations[(slot + 1) % buffer.buffer_size, env]
    else:
        following = map_parts(lambda part: part[slot, env], buffer.next_observations)

    actions = unflatten(buffer.actions[slot, env], action_space)
    if isinstance(action_space, spaces.Box) and scaled_actions:
        problem = "the action {} is not in [-1, 1], as SB3 stores them. If it is unscaled, pass scaled_actions=False."
        check.refuse(abs(actions) > _SCALED, locator("actions"), problem, actions)
        actions = ActionCodec(action_space).decode(actions.reshape(len(actions), -1))
    steps = check.step_arrays(actions, buffer.rewards[slot, env], None, None, action_space, locator)

    done = buffer.dones[slot, env] != 0
    notes: list[str] = []
    if getattr(buffer, "handle_timeout_termination", False):
        terminated = done & (buffer.timeouts[slot, env] == 0)
    else:
        terminated = done
        notes.append(Caution("This buffer did not record time-outs, so every ending counts as a termination."))
    if shares_observations:
        notes.append("With optimize_memory_usage, final observations are lost and unflagged resets cannot be seen.")
    rows = Rows(
        check.as_members(observations, space, "observation", locator("observations")),
        done | (slot == slots[-1]),
        terminated,
        steps,
        check.shaped(following, space, "next_observations"),
    )
    fields = assemble(rows, space, locator("next_observations"), [])
    # A jump is expected here: SB3 does not flag the reset with which each call of learn() begins.
    return fields | {"action_space": action_space, "notes": notes + [str(note) for note in fields["notes"]]}
