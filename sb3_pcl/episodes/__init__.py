"""Logged episodes: one validated type, and readers for tables, arrays, Minari, replay buffers and environments."""

from sb3_pcl.episodes.core import Episodes
from sb3_pcl.episodes.labels import Labels
from sb3_pcl.episodes.summary import Summary

__all__ = ["Episodes", "Labels", "Summary"]
