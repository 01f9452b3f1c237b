"""PCL as published, as plain dicts of arguments: ``PCL("MlpPolicy", env, **presets.PAPER)``.

The temperatures are in reward units and suit rewards of about 1 a step. Unlike the defaults, these need tuning.
"""

from typing import Any

#: Nachum et al. (2017). For Unified PCL, give it one trunk: ``PAPER | {"policy_kwargs": {}}``.
PAPER: dict[str, Any] = {
    "ent_coef": 0.1,
    "path_length": 10,
    "trace_decay": None,
    "trust": 0.0,
    "full_gradient": True,
    "train_freq": (1, "episode"),
    "replay_episodes": 10,
    "priority_strength": 0.5,
    "priority_correction": 0.0,
    "learning_rate": 1e-3,
    "learning_starts": 0,
    "random_share": 0.0,
    "averaging": 0.0,
    "min_support": 0.0,
    "conservatism": 0.0,
    "policy_kwargs": {"net_arch": {"pi": [64, 64], "vf": [64, 64]}},
}

#: Nachum et al. (2018): a relative-entropy term toward a lagged policy, and replay by recency.
TRUST_PCL: dict[str, Any] = PAPER | {
    "ent_coef": 0.05,
    "trust": 0.9,
    "tau": 0.01,
    "train_freq": 10,
    "replay_episodes": None,
    "batch_size": 640,
    "fresh_share": 1.0,
    "fresh_age": 10_000.0,
}

#: One update on each new episode, and no replay.
ONLINE: dict[str, Any] = PAPER | {
    "ent_coef": 0.5,
    "path_length": 20,
    "gamma": 1.0,
    "learning_rate": 7e-4,
    "replay_episodes": 0,
}

#: The same, then an update on 20 replayed episodes. ``learn_offline`` with this preset makes only the latter.
ONLINE_OFFLINE: dict[str, Any] = ONLINE | {"replay_episodes": 20}

#: For ``REINFORCE``: the set-up of PyTorch's classic CartPole example.
CLASSIC_REINFORCE: dict[str, Any] = {
    "learning_rate": 0.01,
    "n_steps": 1,
    "n_episodes": 1,
    "policy_kwargs": {
        "net_arch": [128],
        "dropout": 0.6,
        "layer_norm": False,
        "standardize_observations": False,
        "optimizer_kwargs": {"betas": (0.9, 0.999)},
    },
}
