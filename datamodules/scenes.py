"""The scenes of a dataset that was recorded by several cameras, and the methods that model only one."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from vadbench.datamodules.datasets.manifest import DatasetManifest, Split
from vadbench.errors import InputError

MULTI_SCENE_DATASETS = ("shanghaitech",)  # a video's name starts with its scene, as in `01_0014`


def get_scene(dataset_name: str, video_name: str) -> str | None:
    """Return the scene of a video, or None if its dataset has only one."""
    return video_name.partition("_")[0] if dataset_name in MULTI_SCENE_DATASETS else None


def group_by_scene(dataset_name: str, video_names: Iterable[str]) -> dict[str, list[str]]:
    """Return the video names by scene, in scene order. The result is empty for a single-scene dataset."""
    names_by_scene: dict[str, list[str]] = {}
    for name in sorted(video_names):
        if scene := get_scene(dataset_name, name):
            names_by_scene.setdefault(scene, []).append(name)
    return names_by_scene


def select_scene(manifest: DatasetManifest, scene: str) -> DatasetManifest:
    """Return the manifest of one scene. Raise `InputError` if the scene has no training video."""
    train, test = (
        Split([video for video in split.videos if get_scene(manifest.name, video.name) == scene], list(split.missing))
        for split in (manifest.train, manifest.test)
    )
    if not train.videos:
        raise InputError(f"this copy of {manifest.name} has no training video of scene {scene}")
    test_names = [video.name for video in test.videos]
    labels = {name: manifest.labels[name] for name in test_names}
    masks = {name: manifest.masks[name] for name in test_names if name in manifest.masks}
    return replace(manifest, train=train, test=test, labels=labels, masks=masks)


def models_one_scene(module: Any) -> bool:
    """Return True if `module` learns per-location statistics. A plain LightningModule may declare that too."""
    return bool(getattr(module, "models_one_scene", False))


def bind_module_to_scene(module: Any, manifest: DatasetManifest, is_fitting: bool) -> None:
    """Store the scene that a single-scene module is fitted on, and raise `InputError` if it would get any other."""
    if not models_one_scene(module):
        return
    scenes = list(group_by_scene(manifest.name, (video.name for video in manifest.train.videos + manifest.test.videos)))
    if len(scenes) > 1:
        raise InputError(
            f"{type(module).__name__} models one scene, but this DataModule has {len(scenes)}. Fit and test a new "
            "instance on each `data.with_scene(scene)` for `scene` in `data.scenes`, or use `vadbench bench`"
        )
    scene = next(iter(scenes), None)
    fitted_scene = getattr(module, "fitted_scene", None)
    if scene is not None and fitted_scene not in (None, scene):
        raise InputError(
            f"this {type(module).__name__} was fitted on scene {fitted_scene}, but the DataModule has scene {scene}. "
            "Use a separate instance for each scene"
        )
    if is_fitting:
        module.fitted_scene = scene
