"""The part of a DataModule's `transform` that applies outside training."""

import pickle
import random
from collections.abc import Callable, Iterator

import numpy as np
import torch
from pytorch_lightning.utilities.seed import isolate_rng
from torch import Tensor, nn

from vadbench.errors import InvalidValueError

# Takes float32 [time, channels, height, width]. `nn.Module` lets LightningCLI instantiate a torchvision class.
ClipTransform = nn.Module | Callable[[Tensor], Tensor]


def remove_random_steps(transform: ClipTransform, clip: Tensor) -> ClipTransform | None:
    """Return the steps of `transform` that draw no random number, or None if there are none.

    Augmentation would make validation and test scores random, whereas preprocessing must match training.

    Args:
        transform: A torchvision `Compose`, an `nn.Sequential`, or a single step.
        clip: An example input, to which each step is applied once. The global random state is restored afterwards.

    Raises:
        InvalidValueError: `transform` is a random function, which may also contain preprocessing.
    """
    from torchvision.transforms import v2  # slow to import, and already loaded by whoever built a transform

    deterministic_steps = []
    with isolate_rng(include_cuda=False):
        for step in _iterate_steps(transform):
            previous_state = _serialize_random_state()
            clip = step(clip)
            if _serialize_random_state() == previous_state:
                deterministic_steps.append(step)
            elif step is transform and not type(step).__module__.startswith("torchvision."):
                raise InvalidValueError(
                    f"transform={transform!r} draws random numbers, so it cannot be applied to validation or test "
                    "clips. Pass v2.Compose([...]) with augmentation and preprocessing as separate steps"
                )
    return v2.Compose(deterministic_steps) if deterministic_steps else None


def _iterate_steps(transform: ClipTransform) -> Iterator[ClipTransform]:
    from torchvision.transforms import Compose, v2

    if isinstance(transform, Compose | v2.Compose | nn.Sequential):
        for step in transform if isinstance(transform, nn.Sequential) else transform.transforms:
            yield from _iterate_steps(step)
    else:
        yield transform


def _serialize_random_state() -> bytes:
    return pickle.dumps((torch.get_rng_state().numpy(), np.random.get_state(), random.getstate()))
