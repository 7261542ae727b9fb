"""The batches of a ResumableLoader depend only on its seed, the epoch and the batch index."""

import random

import numpy as np
import pytest
import torch
from torch.utils.data import Dataset

from vadbench.datamodules.resumable_loader import ResumableLoader

SAMPLE_COUNT = 10


class NoisyIndices(Dataset):
    """Each sample is its index, and a random number of torch, NumPy and Python."""

    def __len__(self):
        return SAMPLE_COUNT

    def __getitem__(self, index):
        return torch.tensor([index, torch.rand(()), np.random.rand(), random.random()])


def create_loader(seed=0, **options):
    return ResumableLoader(NoisyIndices(), seed=seed, trainer=None, batch_size=4, shuffle=True, **options)


def load_epoch(loader):
    return torch.cat(list(loader))


def test_an_epoch_has_every_sample_once():
    assert sorted(load_epoch(create_loader())[:, 0].tolist()) == list(range(SAMPLE_COUNT))


def test_each_sample_has_other_random_numbers():
    assert load_epoch(create_loader())[:, 1:].unique().numel() == 3 * SAMPLE_COUNT


def test_each_epoch_has_another_order():
    loader = create_loader()
    assert load_epoch(loader)[:, 0].tolist() != load_epoch(loader)[:, 0].tolist()


def test_each_seed_has_another_order():
    assert load_epoch(create_loader(seed=0))[:, 0].tolist() != load_epoch(create_loader(seed=1))[:, 0].tolist()


@pytest.mark.slow
def test_workers_do_not_change_the_batches():
    assert torch.equal(load_epoch(create_loader(num_workers=2)), load_epoch(create_loader()))


def test_loading_keeps_the_global_random_state():
    expected_state = torch.get_rng_state()
    load_epoch(create_loader())
    assert torch.equal(torch.get_rng_state(), expected_state)
