"""The algorithms that can be raced, and how the command line names them."""

import ast
import importlib.util
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
from gymnasium import spaces

CHOICES = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
ANY_ACTIONS = (*CHOICES, spaces.Box)


@dataclass(frozen=True)
class Algorithm:
    title: str
    package: str
    class_name: str
    action_spaces: tuple[type[spaces.Space], ...] = ANY_ACTIONS
    preset: str | None = None  # a name in sb3_pcl.presets
    demonstrations: int = 0  # expert episodes that the model gets before it learns

    @property
    def is_ours(self) -> bool:
        return self.package == "sb3_pcl"

    @property
    def takes_masks(self) -> bool:
        return self.is_ours or self.class_name == "MaskablePPO"

    @property
    def zoo_name(self) -> str:
        """Whose entries in RL Zoo it takes. The zoo has none for MaskablePPO."""
        return {"RecurrentPPO": "ppo_lstm", "MaskablePPO": "ppo"}.get(self.class_name, self.class_name.lower())

    def why_unsupported(self, env: gym.Env) -> str | None:
        """Say why the algorithm cannot train on this environment, if it cannot."""
        if not isinstance(env.action_space, self.action_spaces):
            return f"{self.title} does not take {type(env.action_space).__name__} actions"
        if isinstance(env.observation_space, spaces.Tuple) and not self.is_ours:
            return f"{self.title} does not take Tuple observations"
        if self.class_name == "MaskablePPO" and not env.has_wrapper_attr("action_masks"):
            return f"{self.title} needs an environment with action_masks()"
        if self.demonstrations and not env.has_wrapper_attr("expert_action"):
            return f"{self.title} needs an environment with expert_action()"
        return None


ALGORITHMS = {
    "pcl": Algorithm("PCL", "sb3_pcl", "PCL"),
    "pcl-demos": Algorithm("PCL with demonstrations", "sb3_pcl", "PCL", demonstrations=10),
    "pcl-paper": Algorithm("PCL paper", "sb3_pcl", "PCL", preset="PAPER"),
    "pcl-trust": Algorithm("Trust-PCL", "sb3_pcl", "PCL", preset="TRUST_PCL"),
    "pcl-online": Algorithm("PCL online", "sb3_pcl", "PCL", preset="ONLINE"),
    "pcl-online-offline": Algorithm("PCL online-offline", "sb3_pcl", "PCL", preset="ONLINE_OFFLINE"),
    "reinforce": Algorithm("REINFORCE", "sb3_pcl", "REINFORCE"),
    "a2c": Algorithm("A2C", "stable_baselines3", "A2C"),
    "ppo": Algorithm("PPO", "stable_baselines3", "PPO"),
    "dqn": Algorithm("DQN", "stable_baselines3", "DQN", (spaces.Discrete,)),
    "sac": Algorithm("SAC", "stable_baselines3", "SAC", (spaces.Box,)),
    "td3": Algorithm("TD3", "stable_baselines3", "TD3", (spaces.Box,)),
    "trpo": Algorithm("TRPO", "sb3_contrib", "TRPO"),
    "ppo-lstm": Algorithm("RecurrentPPO", "sb3_contrib", "RecurrentPPO"),
    "ppo-mask": Algorithm("MaskablePPO", "sb3_contrib", "MaskablePPO", CHOICES),
    "qrdqn": Algorithm("QR-DQN", "sb3_contrib", "QRDQN", (spaces.Discrete,)),
    "tqc": Algorithm("TQC", "sb3_contrib", "TQC", (spaces.Box,)),
    "crossq": Algorithm("CrossQ", "sb3_contrib", "CrossQ", (spaces.Box,)),
}
ALGORITHMS |= {
    f"sbx-{name}": replace(ALGORITHMS[name], title=f"SBX {ALGORITHMS[name].title}", package="sbx")
    for name in ("ppo", "dqn", "sac", "td3", "tqc", "crossq")
}


def parse_arguments(text: str) -> dict[str, Any]:
    """Read ``gamma=0.9, policy_kwargs={"net_arch": [32]}``. Values are literals: nothing is executed."""
    try:
        match ast.parse(f"call({text})", mode="eval").body:
            case ast.Call(func=ast.Name(), args=[], keywords=keywords) if all(item.arg for item in keywords):
                return {str(item.arg): ast.literal_eval(item.value) for item in keywords}
    except (SyntaxError, TypeError, ValueError):
        pass
    raise ValueError(f"Cannot read the arguments {text!r}: write name=value pairs whose values are Python literals.")


def parse_algorithm(text: str) -> tuple[str, str]:
    """Split ``ppo:gamma=0.9`` into the algorithm's name and its extra arguments, spelled in one canonical way."""
    name, _, arguments = text.partition(":")
    name = name.lower()
    if name not in ALGORITHMS:
        raise ValueError(f"Unknown algorithm {name!r}. Choose from: {', '.join(ALGORITHMS)}.")
    if importlib.util.find_spec(package := ALGORITHMS[name].package) is None:
        raise ValueError(f"{name} needs the package {package}, which is not installed.")
    return name, ", ".join(f"{key}={value!r}" for key, value in sorted(parse_arguments(arguments).items()))
