"""Path Consistency Learning for Stable-Baselines3."""
