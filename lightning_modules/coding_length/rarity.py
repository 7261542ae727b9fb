"""The rarity of every dictionary atom, from its incremental coding length (ICL)."""

from typing import Literal

import torch
from torch import Tensor, nn

type RarityMode = Literal["instantaneous", "averaged", "flat"]

MIN_RELATIVE_ACTIVITY = 0.01  # relative to uniform activity; keeps the coding length of an unused atom finite


def compute_coding_lengths(activity: Tensor) -> Tensor:
    """Return ICL(q) = -H(q) - q - log q - q log q for the activity ratios q [atom], which sum to 1."""
    log_activity = activity.clamp(min=MIN_RELATIVE_ACTIVITY / len(activity)).log()
    entropy = -(activity @ log_activity)
    return -entropy - activity - log_activity - activity * log_activity


def compute_energies(activity: Tensor) -> Tensor:
    """Return the energies θ [atom]: the positive coding lengths normalized to sum to 1, or zeros if there are none."""
    salient_lengths = compute_coding_lengths(activity).relu()
    return salient_lengths / salient_lengths.sum().clamp(min=1e-12)


class Rarity(nn.Module):
    """Maintains the summary activity ratio q(t) = (1 - alpha) q(t - 1) + alpha p(t), and derives the rarity from it.

    Args:
        atom_count: Number of atoms.
        time_constant_frames: 1 / alpha. With None, alpha is 1 / t, which averages over all frames.
        mode: The rarity is the current energy (`instantaneous`), its running mean (`averaged`) or uniform (`flat`).
    """

    activity: Tensor  # [atom]: q
    mean_energy: Tensor  # [atom]
    frame_count: Tensor  # t, which excludes frames whose codes are all zero

    def __init__(self, atom_count: int, time_constant_frames: int | None, mode: RarityMode) -> None:
        super().__init__()
        self.time_constant_frames = time_constant_frames
        self.mode = mode
        self.register_buffer("activity", torch.full((atom_count,), 1 / atom_count))
        self.register_buffer("mean_energy", compute_energies(self.activity))
        self.register_buffer("frame_count", torch.tensor(0))

    def forward(self, code_magnitudes: Tensor) -> Tensor:
        """Update the statistics with one frame's absolute codes [sample, atom], and return the rarity [atom]."""
        atom_usage = code_magnitudes.sum(dim=0)
        total_usage = float(atom_usage.sum())
        if total_usage == 0:  # the activity ratio p(t) is undefined
            energy = compute_energies(self.activity)
        else:
            self.frame_count += 1
            alpha = 1 / (int(self.frame_count) if self.time_constant_frames is None else self.time_constant_frames)
            self.activity.lerp_(atom_usage / total_usage, alpha)
            energy = compute_energies(self.activity)
            self.mean_energy.lerp_(energy, alpha)
        match self.mode:
            case "instantaneous":
                return energy
            case "averaged":
                return self.mean_energy
            case "flat":
                return torch.full_like(energy, 1 / len(energy))
