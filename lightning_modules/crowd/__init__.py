"""Crowd behavior classification: person tracking, crowd features, the causal graph model and its baselines."""
