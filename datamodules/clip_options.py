"""The options of the standard clip loader, which are the `data:` keys of a suite's row."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError, field_validator

from vadbench.errors import InputError, InvalidValueError

MAX_CLIP_LENGTH = 256
MAX_IMAGE_SIDE = 4096
TRANSFORM_KEY = "transform"  # in a DataModule's state: the description of its deterministic transform steps

ImageSide = Annotated[int, Field(ge=1, le=MAX_IMAGE_SIDE)]


class ClipOptions(BaseModel):
    """The DataModule arguments that determine the clips and their batches.

    Attributes:
        clip_length: The number of consecutive frames in a clip.
        image_size: The height and width that frames are resized to, or None for their native size.
        channels: 1 for grayscale or 3 for RGB, or None for the dataset's own channel count.
        batch_size: The number of clips in a batch of one process.
        num_workers: The number of loader processes. It does not change any batch.
        val_fraction: The fraction of the training videos that is held out for validation.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    clip_length: Annotated[int, Field(ge=1, le=MAX_CLIP_LENGTH)] = 5
    image_size: tuple[ImageSide, ImageSide] | None = None
    channels: Literal[1, 3] | None = None
    batch_size: PositiveInt = 8
    num_workers: Annotated[int, Field(ge=0)] = 0
    val_fraction: Annotated[float, Field(ge=0, lt=1)] = 0.0

    @field_validator("*", mode="before")
    @classmethod
    def _reject_booleans(cls, value: Any) -> Any:
        """Pydantic would convert True to 1. Its strict mode would also reject lists and NumPy integers."""
        if any(isinstance(item, bool) for item in (value if isinstance(value, list | tuple) else [value])):
            raise ValueError("expected a number, not a boolean")
        return value

    @classmethod
    def from_arguments(cls, **arguments: Any) -> Self:
        """Return the options, or raise `InvalidValueError` with each invalid argument and its value."""
        try:
            return cls(**arguments)
        except ValidationError as error:
            messages = {str(details["loc"][0]): details["msg"] for details in error.errors()}
            if "image_size" in messages:
                messages["image_size"] = f"Input should be (height, width), each from 1 to {MAX_IMAGE_SIDE}"
            descriptions = (f"invalid {name}={arguments[name]!r}: {message}" for name, message in messages.items())
            raise InvalidValueError("; ".join(descriptions)) from None


DEFAULT_OPTIONS = ClipOptions()


def read_clip_options(checkpoint: Mapping[str, Any]) -> ClipOptions | None:
    """Return the options of the DataModule that a checkpoint was trained with, or None if it was not one of ours.

    Raises:
        InputError: The model was trained on preprocessed clips, which the options alone cannot reproduce.
    """
    # Lightning stores a DataModule's state under its class name, and a user's subclass can have any name.
    for key, state in checkpoint.items():
        if "hyper_parameters" in key or not (isinstance(state, dict) and state.keys() >= set(ClipOptions.model_fields)):
            continue
        if TRANSFORM_KEY in state:
            raise InputError(
                f"the checkpoint was trained with transform={state[TRANSFORM_KEY]}, which it does not contain. "
                "Move this preprocessing into the module, or evaluate with Trainer.test and the same DataModule"
            )
        return ClipOptions.from_arguments(**{name: state[name] for name in ClipOptions.model_fields})
    return None
