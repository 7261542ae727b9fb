"""Metrics from scores and labels."""
