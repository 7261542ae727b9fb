"""The selection of validation data from the training data. It depends on no seed, so all runs share it."""

from vadbench.datamodules.datasets.crowd_splits import ClassLabels
from vadbench.errors import InvalidValueError


def select_validation_indices(item_count: int, val_fraction: float) -> list[int]:
    """Return evenly spaced indices of `val_fraction` of the items, at least one unless `val_fraction` is 0."""
    if not val_fraction:
        return []
    val_count = max(round(val_fraction * item_count), 1)
    if val_count >= item_count:
        raise InvalidValueError(
            f"val_fraction={val_fraction:g} holds out {val_count} of the {item_count} training videos, "
            f"which leaves none to train on; lower val_fraction{'' if item_count > 1 else ' to 0'}"
        )
    return [(2 * index + 1) * item_count // (2 * val_count) for index in range(val_count)]


def split_labeled_videos(labels: ClassLabels, val_fraction: float) -> tuple[ClassLabels, ClassLabels]:
    """Return the labels of the training videos and of the validation videos."""
    names = list(labels)
    val_labels = {names[index]: labels[names[index]] for index in select_validation_indices(len(names), val_fraction)}
    return {name: labels[name] for name in names if name not in val_labels}, val_labels
