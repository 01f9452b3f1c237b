"""Checks ``evaluate_offline`` against true values."""
