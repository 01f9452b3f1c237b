"""Path Consistency Learning for Stable-Baselines3."""

from sb3_pcl.pcl import PCL

__all__ = ["PCL"]
