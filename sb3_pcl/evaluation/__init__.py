"""Judging a policy from logs alone: is it better than whatever wrote them?"""

from sb3_pcl.evaluation.evaluate import evaluate_offline
from sb3_pcl.evaluation.report import OfflineReport

__all__ = ["OfflineReport", "evaluate_offline"]
