"""`vadbench features`."""

from pathlib import Path

from vadbench.benchmarks.camera.crowd_scoring import export_features
from vadbench.benchmarks.checkpoints import load_method_checkpoint
from vadbench.errors import InputError, raise_collected_errors
from vadbench.lightning_modules.crowd.module import CausalCrowd


def run_features(
    *,
    video_paths: list[Path],
    output_path: Path,
    boxes_directory: Path | None,
    checkpoint_path: Path | None,
    fps: float | None,
) -> None:
    """Export the videos' crowd features, and print the path of the CSV file."""
    if output_path.suffix.lower() != ".csv":
        raise InputError(f"--out must name a .csv file, not {output_path}")
    error_messages = export_features(_load_method(checkpoint_path), video_paths, output_path, boxes_directory, fps)
    print(output_path)
    raise_collected_errors(error_messages)


def _load_method(checkpoint_path: Path | None) -> CausalCrowd:
    """Return the checkpoint's model, which must predict emotions, or an untrained one that only extracts features."""
    if checkpoint_path is None:
        return CausalCrowd(emotion="none").to(CausalCrowd.select_device())
    method, _ = load_method_checkpoint(checkpoint_path)
    if not isinstance(method, CausalCrowd) or method.emotion_model is None:
        raise InputError(
            f"{checkpoint_path} predicts no emotion; --model needs a causal-crowd model that was trained under held-out"
        )
    return method
