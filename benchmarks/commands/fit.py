"""`vadbench fit`."""

import logging
import math
from pathlib import Path

from vadbench.benchmarks.camera.calibration import AlarmOptions
from vadbench.benchmarks.camera.calibration_report import format_exclusion
from vadbench.benchmarks.camera.training_split import TrainingVideoSplit
from vadbench.benchmarks.camera_fitting import (
    fit_job,
    get_report_path,
    validate_anomaly_job,
    validate_model_paths,
    write_model_and_report,
)
from vadbench.benchmarks.jobs import Job
from vadbench.benchmarks.overrides import parse_override
from vadbench.datamodules.video.discovery import find_videos
from vadbench.datamodules.video.live import is_live_source
from vadbench.errors import InputError, raise_collected_errors
from vadbench.filesystem import ensure_writable

logger = logging.getLogger("vadbench")


def run_fit(
    *,
    video_sources: list[str],
    checkpoint_path: Path,
    method_name: str,
    fps: float | None,
    ignore_regions: list[str],
    overrides: list[str],
    **alarm_options: float,
) -> None:
    """Fit a camera model and write it with its report. `alarm_options` are fields of `AlarmOptions`."""
    options = AlarmOptions(**alarm_options)
    _validate_alarm_options(options)
    if any(map(is_live_source, video_sources)):
        raise InputError("fit takes files and directories, not a live source; record normal video first")
    validate_model_paths(checkpoint_path)
    job = Job.from_method(method_name, dict(parse_override("--set", override) for override in overrides))
    validate_anomaly_job(job)  # rejects a classifier before any video is read
    ensure_writable(checkpoint_path.parent)
    readers, error_messages = find_videos(list(map(Path, video_sources)), fps)
    raise_collected_errors(error_messages, "no model was written, because not every input can be read")
    split = TrainingVideoSplit(readers, options.min_duration)
    with fit_job(job, split, options, ignore_regions) as result:
        warnings = [f"{message}; the remaining frames were used" for message in split.get_decoding_warnings()]
        write_model_and_report(result, warnings, checkpoint_path)
    for warning in warnings:
        logger.warning("%s", warning)
    for exclusion in result.exclusions:
        print(f"Excluded {format_exclusion(exclusion, result.curves)}: {exclusion.reason}.")
    assert result.model.calibration is not None
    print(result.model.calibration.threshold_description)
    print(f"The model is in {checkpoint_path}, and {get_report_path(checkpoint_path)} explains its threshold.")


def _validate_alarm_options(options: AlarmOptions) -> None:
    if not 0 < options.false_alarms < math.inf:
        raise InputError(f"--false-alarms must be finite and > 0, got {options.false_alarms}")
    for option, seconds in (("--min-duration", options.min_duration), ("--merge-seconds", options.merge_seconds)):
        if not 0 <= seconds < math.inf:
            raise InputError(f"{option} must be finite and >= 0, got {seconds}")
