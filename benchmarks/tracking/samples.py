"""Sample predictions: single frames with their anomaly map and score, or with their predicted class."""

import copy
import logging
import time
from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pytorch_lightning as pl
from matplotlib import colormaps
from numpy.typing import NDArray
from pytorch_lightning.loggers import WandbLogger
from pytorch_lightning.utilities.seed import isolate_rng

from vadbench.benchmarks.data_config import BenchmarkDataModule
from vadbench.benchmarks.jobs import Job
from vadbench.datamodules.types import BEHAVIOURS, UNLABELED, Boxes, CrowdVideo, Frame, Video
from vadbench.lightning_modules.classifier import Classifier
from vadbench.lightning_modules.method import AnomalyMethod
from vadbench.lightning_modules.sliding_window import create_stream_method

SAMPLE_VIDEO_COUNT = 3
# Frames scored before the sample. A method with longer-lived state may give a slightly different map than in the run.
WARMUP_FRAME_COUNT = 32
TRAINING_WARMUP_FRAME_COUNT = 4  # of an anomaly sample during training, whose cost delays the run
MIN_SAMPLE_INTERVAL_SECONDS = 30
MAX_SAMPLE_TIME_FRACTION = 0.02
logger = logging.getLogger("vadbench")


class FramePrediction(NamedTuple):
    score: float
    anomaly_map: NDArray[np.float32] | None  # [H, W]


class Sample(NamedTuple):
    image: Frame
    caption: str


def predict_frame(
    method: AnomalyMethod, video: Video, frame_index: int, warmup_frame_count: int = WARMUP_FRAME_COUNT
) -> FramePrediction:
    """Return the score and the anomaly map of one frame, computed from a clip around it."""
    # A method that overrides `get_detections` may run an object detector on every frame, so it gets the minimal clip.
    may_use_detector = type(method).get_detections is not AnomalyMethod.get_detections
    context_frame_count = method.history if may_use_detector else max(method.history, warmup_frame_count)
    start_index = max(frame_index - context_frame_count, 0)
    stop_index = max(frame_index, method.history) + method.lookahead + 1
    imported_boxes = None if video.boxes is None else video.boxes[start_index:stop_index]
    # The clip has no feature cache, because the video's cache is keyed by frame indices in the entire video.
    clip = Video(video.name, video.frames[start_index:stop_index], video.fps, boxes=imported_boxes)
    scores = method.score_video(clip.frames, maps=True, boxes=method.get_detections(clip).boxes)
    clip_index = frame_index - start_index
    anomaly_map = None if scores.maps is None else scores.maps[clip_index].numpy()
    return FramePrediction(float(scores.frames[clip_index]), anomaly_map)


def overlay_map(frame: Frame, anomaly_map: NDArray[np.float32] | None) -> Frame:
    """Return `frame` [H, W, C] as RGB, blended equally with the min-max normalized `anomaly_map` [H, W]."""
    image = np.broadcast_to(frame, (*frame.shape[:2], 3))
    if anomaly_map is None or not np.isfinite(anomaly_map).all():
        return image.copy()
    normalized_map = (anomaly_map - anomaly_map.min()) / (np.ptp(anomaly_map) or 1)
    heatmap = 255 * colormaps["inferno"](normalized_map)[..., :3]
    return ((image + heatmap) / 2).astype(np.uint8)


class SamplePredictions(pl.Callback):
    """Logs predictions for one fixed frame of each of the first validation videos, or else training videos.

    They are logged after the first logging interval or validation, then at time intervals, and after training. A
    replica of the module computes them, so that the module's mode, buffers and online state stay as they are.

    Args:
        job: Builds the replica.
        data: The fold's data.
        wandb_logger: Receives the images, as `val/samples` or `train/samples`.
    """

    def __init__(self, job: Job, data: BenchmarkDataModule, wandb_logger: WandbLogger) -> None:
        self._job = job
        self._data = data
        self._wandb_logger = wandb_logger
        self._batch_count = 0
        self._next_sample_time = -np.inf
        self._boxes_by_video: dict[str, Sequence[Boxes] | None] = {}

    def on_train_batch_end(self, trainer: pl.Trainer, module: pl.LightningModule, *_: Any) -> None:
        self._batch_count += 1
        log_interval = trainer.log_every_n_steps  # type: ignore[attr-defined]
        if self._batch_count >= log_interval and time.monotonic() >= self._next_sample_time:
            self._log_samples(trainer, module, logging.DEBUG)

    def on_validation_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        if not trainer.sanity_checking and time.monotonic() >= self._next_sample_time:
            self._log_samples(trainer, module, logging.DEBUG)

    def on_fit_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        self._log_samples(trainer, module, logging.WARNING)

    def _log_samples(self, trainer: pl.Trainer, module: pl.LightningModule, failure_level: int) -> None:
        """Log a failure at `failure_level`: a method may be unable to score until it has been calibrated."""
        if not trainer.is_global_zero:
            return
        start_time = time.monotonic()
        with isolate_rng(include_cuda=trainer.strategy.root_device.type == "cuda"):
            try:
                key = "val/samples" if self._data.val_videos else "train/samples"
                samples = self._predict_samples(self._build_replica(trainer, module))
                images = [sample.image for sample in samples]
                captions = [sample.caption for sample in samples]
                # Lightning logs metrics by this counter; `global_step` also counts the steps of a second optimizer.
                step = trainer.fit_loop.epoch_loop._batches_that_stepped
                self._wandb_logger.log_image(key, images, step, caption=captions)
            except Exception as error:
                logger.log(failure_level, "Cannot compute the sample predictions for W&B (%s)", error)
        duration_seconds = time.monotonic() - start_time
        interval_seconds = max(duration_seconds / MAX_SAMPLE_TIME_FRACTION, MIN_SAMPLE_INTERVAL_SECONDS)
        self._next_sample_time = start_time + interval_seconds

    def _build_replica(self, trainer: pl.Trainer, module: pl.LightningModule) -> AnomalyMethod | Classifier:
        replica = self._job.build_module()
        replica.configure_model()
        replica.load_state_dict(copy.deepcopy(module.state_dict()), strict=module.strict_loading)
        method = create_stream_method(replica, self._data.resolved_clip_options, self._job.task)
        return method.to(trainer.strategy.root_device)

    def _predict_samples(self, method: AnomalyMethod | Classifier) -> list[Sample]:
        videos: Sequence[Any] = (self._data.val_videos or self._data.train_videos)[:SAMPLE_VIDEO_COUNT]
        if isinstance(method, AnomalyMethod):
            return [_predict_anomaly_sample(method, video) for video in videos]
        for video in videos:
            if video.name not in self._boxes_by_video:  # training has already filled the detector's cache
                self._boxes_by_video[video.name] = method.get_detections(video).boxes
        return [_predict_class_sample(method, video, self._boxes_by_video[video.name]) for video in videos]


def _predict_anomaly_sample(method: AnomalyMethod, video: Video) -> Sample:
    frame_index = len(video) // 2
    prediction = predict_frame(method, video, frame_index, TRAINING_WARMUP_FRAME_COUNT)
    image = overlay_map(video.frames[frame_index], prediction.anomaly_map)
    return Sample(image, f"{video.name}, frame {frame_index}: score {prediction.score:.4g}")


def _predict_class_sample(method: Classifier, video: CrowdVideo, boxes: Sequence[Boxes] | None) -> Sample:
    """Classify an early labeled frame, because the video is decoded from its start."""
    assert video.behaviors is not None
    labeled_indices = np.flatnonzero(video.behaviors != UNLABELED)
    frame_index = int(labeled_indices[:WARMUP_FRAME_COUNT][-1])
    clip_slice = slice(max(frame_index - WARMUP_FRAME_COUNT, 0), frame_index + 1)
    frames = list(islice(video.read(), clip_slice.start, clip_slice.stop))
    clip_boxes = None if boxes is None else boxes[clip_slice]
    emotions = None if video.emotions is None else video.emotions[clip_slice]
    probabilities = method.start(video.fps).push(frames, clip_boxes, emotions)[-1]
    predicted_class = BEHAVIOURS[int(probabilities.argmax())]
    true_class = BEHAVIOURS[video.behaviors[frame_index]]
    caption = f"{video.name}, frame {frame_index}: {predicted_class}, p = {probabilities.max():.2f} ({true_class})"
    return Sample(overlay_map(frames[-1], None), caption)
