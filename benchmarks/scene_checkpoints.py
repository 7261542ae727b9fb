"""The checkpoints of a run that has one model for each scene."""

from pathlib import Path

from vadbench.benchmarks.training import CHECKPOINT_FILE
from vadbench.datamodules.scenes import get_scene
from vadbench.leaderboard.records import get_fold_directory


def get_scene_directory(run_directory: Path, scene: str) -> Path:
    """Return the directory of a scene's model. Each scene is the fold with its number."""
    return get_fold_directory(run_directory, int(scene))


def find_video_checkpoint(run_directory: Path, dataset_name: str, video_name: str) -> Path:
    """Return the checkpoint that scored a test video of an anomaly run: that of its scene, or else the run's."""
    scene = get_scene(dataset_name, video_name)
    if scene is not None and (path := get_scene_directory(run_directory, scene) / CHECKPOINT_FILE).exists():
        return path
    return run_directory / CHECKPOINT_FILE
