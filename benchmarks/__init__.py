"""Benchmarks of sb3_pcl. They run from a checkout and are not part of the installed package."""
