"""Metrics, records and tables from scores. This package imports neither a method nor torch."""
