"""The speed of fitting, file scoring and frame-by-frame scoring on generated videos, with their lower bounds."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import fmean

from vadbench.benchmarks import parallel
from vadbench.benchmarks.camera.calibration import AlarmOptions
from vadbench.benchmarks.camera.camera import Camera
from vadbench.benchmarks.camera.crowd_scoring import classify_recordings
from vadbench.benchmarks.camera.model import CameraModel
from vadbench.benchmarks.camera.session import ScoringSession, score_videos
from vadbench.benchmarks.camera.training_split import TrainingVideoSplit
from vadbench.benchmarks.camera_fitting import fit_and_save_model
from vadbench.benchmarks.data_config import DataConfig
from vadbench.benchmarks.jobs import Job
from vadbench.benchmarks.model_size import count_flops
from vadbench.benchmarks.profiling import lower_bounds
from vadbench.benchmarks.profiling.lower_bounds import measure_seconds
from vadbench.benchmarks.profiling.report import ProfilingReport
from vadbench.benchmarks.profiling.samples import (
    AVENUE_LOOP_COUNT,
    FPS,
    TRAINING_VIDEO_INDEX,
    VideoSample,
    format_size,
    get_boxes_directory,
)
from vadbench.benchmarks.runner import run_jobs
from vadbench.benchmarks.training import CHECKPOINT_FILE
from vadbench.datamodules.formats import mot
from vadbench.datamodules.types import Frame
from vadbench.datamodules.video.discovery import find_videos
from vadbench.datamodules.video.frames import Size
from vadbench.datamodules.video.reader import VideoReader
from vadbench.errors import InputError, raise_collected_errors
from vadbench.filesystem import create_temporary_directory
from vadbench.leaderboard.records import get_fold_directory
from vadbench.leaderboard.reports.formats import EMPTY_CELL, TableRow
from vadbench.lightning_modules.base import Method
from vadbench.lightning_modules.classifier import Classifier
from vadbench.lightning_modules.method import MAX_LOOKAHEAD

DEFAULT_PERSON_COUNT = 8
TIMED_FRAME_COUNT = 120  # pushed one at a time
FLOP_COUNTED_FRAME_COUNT = 40
MIN_COMPUTE_RATIO = 0.1  # the table omits a compute bound below this fraction of the decoding time
VIDEO_SAMPLES = (
    VideoSample((160, 120), person_count=3, video_count=2),
    VideoSample((160, 120), person_count=3, loop_count=5 * AVENUE_LOOP_COUNT, video_count=2),
    VideoSample((640, 360), person_count=0),
    VideoSample((640, 360), DEFAULT_PERSON_COUNT),
    VideoSample((640, 360), person_count=80),
    VideoSample((1920, 1080), DEFAULT_PERSON_COUNT),
)

type PushFunction = Callable[[int, Frame], object]  # takes a frame's index and the frame

logger = logging.getLogger("vadbench")


@dataclass(frozen=True)
class VideoMeasurement:
    method: str
    sample: VideoSample
    fit_seconds: float | None  # None for a classifier, which is trained on its dataset
    scoring_seconds: float  # for all frames, from video files to result files
    decoding_seconds: float  # for all frames
    compute_seconds_per_frame: float
    push_seconds_per_frame: float
    peak_memory_mb: float

    def format_row(self) -> TableRow:
        frame_count = self.sample.frame_count
        compute_seconds = self.compute_seconds_per_frame * frame_count
        has_compute_bound = compute_seconds > MIN_COMPUTE_RATIO * self.decoding_seconds
        return {
            "Method": self.method,
            "Footage": str(self.sample),
            "Fit at this size, s": EMPTY_CELL if self.fit_seconds is None else f"{self.fit_seconds:.1f}",
            "Score": f"{frame_count / self.scoring_seconds:,.0f}",
            "Frame by frame": f"{1 / self.push_seconds_per_frame:,.0f}",
            "Decoding alone": f"{frame_count / self.decoding_seconds:,.0f}",
            "Arithmetic alone": f"{frame_count / compute_seconds:,.0f}" if has_compute_bound else EMPTY_CELL,
            "Times the limit": f"{self.scoring_seconds / max(self.decoding_seconds, compute_seconds):.1f}",
            "Peak MB": f"{self.peak_memory_mb:,.0f}",
        }


@dataclass(frozen=True)
class _StageTimes:
    decoding_seconds: float
    compute_seconds_per_frame: float
    push_seconds_per_frame: float


@dataclass(frozen=True)
class _Scorer:
    """A common interface to a camera model and a classifier, for one directory of videos."""

    method: Method
    score_files: Callable[[], object]  # scores all videos and writes the result files
    start_stream: Callable[[], PushFunction]  # for the frames of the first video


def measure_video_speeds(jobs: Sequence[Job]) -> ProfilingReport:
    """Time each job on `VIDEO_SAMPLES`. Jobs that need annotations or imported boxes are skipped."""
    supported_jobs = [job for job in jobs if job.protocol != "paper" and not job.imports_boxes]
    if not supported_jobs:
        raise InputError("none of these rows can score videos that have no annotations or imported boxes")
    measurements: list[VideoMeasurement] = []
    with create_temporary_directory() as temporary_directory:
        for job in supported_jobs:
            measure_job = _measure_classifier if job.protocol else _measure_anomaly_method
            measurements += measure_job(job, temporary_directory)
    hardware = lower_bounds.describe_hardware_with_rates()
    note = f"Rates are frames/s. Suite: {supported_jobs[0].suite}. Hardware: {hardware}."
    return ProfilingReport.from_measurements(measurements, note)


def _measure_anomaly_method(job: Job, temporary_directory: Path) -> Iterator[VideoMeasurement]:
    """Fit one camera model for each frame size, and time it on the samples of that size."""
    fit_seconds_by_size: dict[Size, float] = {}
    for sample in VIDEO_SAMPLES:
        logger.info("Timing %s on %s", job.row, sample)
        checkpoint_path = temporary_directory / f"{format_size(sample.size)}.ckpt"
        if sample.size not in fit_seconds_by_size:
            fit_seconds_by_size[sample.size] = _time_fit(job, sample.size, checkpoint_path)
        video_directory = sample.write_walkway_videos(temporary_directory)
        yield _measure_sample(job, sample, checkpoint_path, video_directory, fit_seconds_by_size[sample.size])


def _measure_classifier(job: Job, temporary_directory: Path) -> Iterator[VideoMeasurement]:
    """Train the classifier once on its dataset, and time its first fold on every sample."""
    suite_result = run_jobs([job], temporary_directory / "runs", DataConfig())
    suite_result.raise_failures()
    checkpoint_path = get_fold_directory(suite_result.runs[0].directory) / CHECKPOINT_FILE
    for sample in VIDEO_SAMPLES:
        logger.info("Timing %s on %s", job.row, sample)
        video_directory = sample.write_crowd_videos(temporary_directory)
        yield _measure_sample(job, sample, checkpoint_path, video_directory, fit_seconds=None)


def _time_fit(job: Job, size: Size, checkpoint_path: Path) -> float:
    """Fit a camera model on one loop of normal video, and return the seconds that this takes."""
    training_sample = VideoSample(size, DEFAULT_PERSON_COUNT, loop_count=1)
    video_directory = training_sample.write_walkway_videos(checkpoint_path.parent, TRAINING_VIDEO_INDEX)
    options = AlarmOptions()
    split = TrainingVideoSplit(_open_videos(video_directory), options.min_duration)
    return measure_seconds(fit_and_save_model, job, split, options, checkpoint_path)


def _measure_sample(
    job: Job, sample: VideoSample, checkpoint_path: Path, video_directory: Path, fit_seconds: float | None
) -> VideoMeasurement:
    # File scoring has a process of its own, so that its peak memory includes nothing else.
    scoring_seconds, peak_memory_mb = parallel.run_in_subprocess(_time_scoring, job, checkpoint_path, video_directory)
    stage_times, _ = parallel.run_in_subprocess(_time_stages, job, checkpoint_path, video_directory)
    return VideoMeasurement(
        method=job.row,
        sample=sample,
        fit_seconds=fit_seconds,
        scoring_seconds=scoring_seconds,
        decoding_seconds=stage_times.decoding_seconds,
        compute_seconds_per_frame=stage_times.compute_seconds_per_frame,
        push_seconds_per_frame=stage_times.push_seconds_per_frame,
        peak_memory_mb=peak_memory_mb,
    )


def _time_scoring(job: Job, checkpoint_path: Path, video_directory: Path) -> float:
    return measure_seconds(_create_scorer(job, checkpoint_path, video_directory).score_files)


def _time_stages(job: Job, checkpoint_path: Path, video_directory: Path) -> _StageTimes:
    """Time the decoding of all videos, then time and count the FLOPs of single frames of the first one."""
    scorer = _create_scorer(job, checkpoint_path, video_directory)
    readers = _open_videos(video_directory)
    frame_readers = {reader.name: partial(reader.read_frames, FPS) for reader in readers}
    decoding_seconds = lower_bounds.measure_decoding_seconds(frame_readers, scorer.method)

    warmup_count = MAX_LOOKAHEAD + getattr(scorer.method, "history", 0)
    timed_frames = islice(readers[0].read_frames(FPS), warmup_count + TIMED_FRAME_COUNT + FLOP_COUNTED_FRAME_COUNT)
    indexed_frames = enumerate(frame.to_array(frame.size, gray=False) for frame in timed_frames)
    push_frame = scorer.start_stream()

    def push_frames(frame_count: int) -> None:
        for frame_index, frame in islice(indexed_frames, frame_count):
            push_frame(frame_index, frame)

    push_frames(warmup_count)  # not timed, because a stream may buffer these without scoring them
    push_seconds = fmean(
        measure_seconds(push_frame, frame_index, frame)
        for frame_index, frame in islice(indexed_frames, TIMED_FRAME_COUNT)
    )
    flop_count = count_flops(partial(push_frames, FLOP_COUNTED_FRAME_COUNT))
    compute_seconds = lower_bounds.estimate_compute_seconds(scorer.method, flop_count / FLOP_COUNTED_FRAME_COUNT)
    return _StageTimes(
        decoding_seconds=decoding_seconds,
        compute_seconds_per_frame=compute_seconds,
        push_seconds_per_frame=push_seconds,
    )


def _create_scorer(job: Job, checkpoint_path: Path, video_directory: Path) -> _Scorer:
    create_scorer = _create_classifier_scorer if job.protocol else _create_camera_scorer
    return create_scorer(job, checkpoint_path, video_directory, video_directory.with_name("report"))


def _create_camera_scorer(job: Job, checkpoint_path: Path, video_directory: Path, output_directory: Path) -> _Scorer:
    model = CameraModel.load(checkpoint_path, job.method)
    session = ScoringSession(model, model.calibration.alarm if model.calibration else None, output_directory)

    def start_stream() -> PushFunction:
        camera = Camera(checkpoint_path, method=job.method)
        return lambda frame_index, frame: camera.push(frame)

    return _Scorer(model.method, partial(score_videos, session, _open_videos(video_directory)), start_stream)


def _create_classifier_scorer(
    job: Job, checkpoint_path: Path, video_directory: Path, output_directory: Path
) -> _Scorer:
    method = job.load_method(checkpoint_path, Classifier)
    boxes_directory = get_boxes_directory(video_directory)

    def score_files() -> None:
        error_messages = classify_recordings(method, [video_directory], output_directory, boxes_directory, None, None)
        raise_collected_errors(error_messages)

    def start_stream() -> PushFunction:
        stream = method.start(FPS)
        reader = _open_videos(video_directory)[0]
        boxes = mot.read_boxes_directory(boxes_directory, {reader.name: reader.estimate_frame_count()})[reader.name]
        return lambda frame_index, frame: stream.push([frame], [boxes[frame_index]])

    return _Scorer(method, score_files, start_stream)


def _open_videos(video_directory: Path) -> list[VideoReader]:
    readers, _ = find_videos([video_directory], None)
    return readers
