"""Reads tables. Data flows through ``files``, ``columns``, ``cells``, ``loading``, ``ordering`` and ``endings``."""

from sb3_pcl.episodes.table.reader import from_table

__all__ = ["from_table"]
