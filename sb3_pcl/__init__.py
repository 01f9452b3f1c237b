"""Path Consistency Learning for Stable-Baselines3."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sb3_pcl import presets

if TYPE_CHECKING:
    from sb3_pcl.episodes import Episodes
    from sb3_pcl.evaluation import evaluate_offline
    from sb3_pcl.pcl import PCL
    from sb3_pcl.reinforce import REINFORCE

__all__ = ["PCL", "REINFORCE", "Episodes", "evaluate_offline", "presets"]

# Imported on first use, so that `sb3-pcl --help` does not wait for torch.
_HOMES = {"PCL": "pcl", "REINFORCE": "reinforce", "Episodes": "episodes", "evaluate_offline": "evaluation"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
