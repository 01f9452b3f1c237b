"""Path Consistency Learning for Stable-Baselines3."""

from sb3_pcl import presets
from sb3_pcl.episodes import Episodes
from sb3_pcl.pcl import PCL
from sb3_pcl.reinforce import REINFORCE

__all__ = ["PCL", "REINFORCE", "Episodes", "presets"]
