"""A DataModule for each public dataset. LightningCLI resolves `**kwargs` to the parameters of the base class."""

from pathlib import Path
from typing import Any, Literal

from vadbench.datamodules.clip_options import ClipOptions
from vadbench.datamodules.crowd_module import CrowdDataModule
from vadbench.datamodules.datasets.shanghaitech import SCENES, WORKING_FRAME_SIZE, ShanghaiTech
from vadbench.datamodules.modules import AnomalyDataModule
from vadbench.errors import InvalidValueError


class UCSDDataModule(AnomalyDataModule):
    """UCSD Ped1 or Ped2. The keyword arguments are those of `AnomalyDataModule`.

    Args:
        scene: `ped2` or `ped1`.
        data: The directory in which the dataset is searched. Defaults to `VADBENCH_DATA` or `./data`.
    """

    def __init__(self, scene: Literal["ped1", "ped2"] = "ped2", data: str | Path | None = None, **kwargs: Any) -> None:
        if str(scene).lower() not in ("ped1", "ped2"):
            raise InvalidValueError(f"scene must be 'ped1' or 'ped2', got {scene!r}")
        super().__init__(f"ucsd-{scene}", data, **kwargs)


class AvenueDataModule(AnomalyDataModule):
    """CUHK Avenue. The arguments are those of `AnomalyDataModule`, without `dataset`."""

    def __init__(self, data: str | Path | None = None, **kwargs: Any) -> None:
        super().__init__("avenue", data, **kwargs)


class ShanghaiTechDataModule(AnomalyDataModule):
    """ShanghaiTech Campus. The keyword arguments are those of `AnomalyDataModule`.

    Args:
        data: The directory in which the dataset is searched. Defaults to `VADBENCH_DATA` or `./data`.
        scene: One scene, from 1 to 13. Defaults to all, which a method that models one scene refuses.
        frame_size: The height and width at which frames are cached. Defaults to half of the source's 480 by 856.
    """

    def __init__(
        self,
        data: str | Path | None = None,
        *,
        scene: int | str | None = None,
        frame_size: tuple[int, int] = WORKING_FRAME_SIZE,
        **kwargs: Any,
    ) -> None:
        if scene is not None and str(scene).zfill(2) not in SCENES:
            raise InvalidValueError(f"scene must be from 1 to {len(SCENES)}, got {scene!r}")
        try:
            validated_size = ClipOptions(image_size=frame_size).image_size
        except ValueError:
            raise InvalidValueError(f"frame_size must be (height, width) in pixels, got {frame_size!r}") from None
        super().__init__(ShanghaiTech(validated_size or WORKING_FRAME_SIZE), data, **kwargs)
        self._store.scene = None if scene is None else str(scene).zfill(2)


class MEDDataModule(CrowdDataModule):
    """The Motion Emotion Dataset. The arguments are those of `CrowdDataModule`, without `dataset`."""

    def __init__(self, data: str | Path | None = None, **kwargs: Any) -> None:
        super().__init__("med", data, **kwargs)
