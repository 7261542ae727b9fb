"""Incremental coding length (Dutta and Banerjee)."""
