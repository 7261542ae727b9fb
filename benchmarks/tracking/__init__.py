"""Logging of runs to Weights & Biases. `wandb` itself is imported only with `--wandb`."""
