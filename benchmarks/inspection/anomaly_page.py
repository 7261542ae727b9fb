"""The page of one or two anomaly detection runs."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from vadbench.benchmarks.camera.thumbnails import encode_thumbnail
from vadbench.benchmarks.inspection import charts
from vadbench.benchmarks.inspection.anomaly_maps import MapLoader
from vadbench.benchmarks.inspection.error_events import ErrorEvent, collect_key_frames, find_false_alarms, find_misses
from vadbench.benchmarks.inspection.frame_errors import FrameErrors
from vadbench.benchmarks.inspection.images import ColorScale, encode_mask, read_key_frames
from vadbench.benchmarks.inspection.runs import InspectedRun
from vadbench.datamodules.datasets.manifest import DatasetManifest
from vadbench.datamodules.types import Frame
from vadbench.leaderboard.evaluation.prediction_files.scores import read_scores
from vadbench.leaderboard.evaluation.protocols import PRIMARY_PROTOCOL
from vadbench.leaderboard.evaluation.recompute import select_record_labels
from vadbench.leaderboard.records import SCORES_FILE
from vadbench.leaderboard.reports.html.templates import render_template

MAX_EXAMPLE_COUNT = 5
MAX_COMPARISON_EXAMPLE_COUNT = 3  # a comparison has three times as many sections


class Section(NamedTuple):
    title: str
    events: list[ErrorEvent]  # the examples
    event_count: int
    frame_count: int  # of all events
    run_name: str  # the run whose costs rank the events


class RunView(NamedTuple):
    run: InspectedRun
    errors: FrameErrors
    axis: charts.ScoreAxis
    heat_maps: dict[tuple[str, int], str]  # data URIs by video and frame index
    color_scale: ColorScale | None
    note: str | None


def render_anomaly_page(runs: Sequence[InspectedRun], videos: Sequence[str], map_loader: MapLoader) -> str:
    """Return the page of `videos`. Costs and thresholds refer to all test videos."""
    manifest = map_loader.manifest
    labels = select_record_labels(runs[0].directory, runs[0].record, manifest.labels)
    run_errors = [
        FrameErrors.from_scores(read_scores(run.directory / SCORES_FILE, run.record.dataset.test_videos), labels)
        for run in runs
    ]
    sections = _build_sections(runs, run_errors, videos)
    key_frames = collect_key_frames([event for section in sections for event in section.events])
    frames = read_key_frames(manifest.test.videos, key_frames)
    views = []
    for run, errors in zip(runs, run_errors, strict=True):
        run_maps = map_loader.compute_maps(run, errors.raw_scores, key_frames)
        color_scale = None
        heat_maps = {}
        if run_maps.maps:
            color_scale = ColorScale.from_maps(run_maps.maps.values())
            heat_maps = {key: color_scale.encode_heat_map(frames[key], values) for key, values in run_maps.maps.items()}
        axis = charts.ScoreAxis.from_scores(errors.scores.values())
        views.append(RunView(run, errors, axis, heat_maps, color_scale, run_maps.note))
    costs = {video: [errors.compute_video_cost(video) for errors in run_errors] for video in videos}
    ranking_keys = {
        video: video_costs[0].total if len(runs) == 1 else abs(video_costs[1].total - video_costs[0].total)
        for video, video_costs in costs.items()
    }
    return render_template(
        __package__,
        "anomaly.html",
        runs=runs,
        views=views,
        protocol=PRIMARY_PROTOCOL,
        videos=sorted(videos, key=ranking_keys.__getitem__, reverse=True),
        labels=labels,
        costs=costs,
        max_cost=max(cost.total for video_costs in costs.values() for cost in video_costs) or 1,
        sections=sections,
        frames={key: encode_thumbnail(frame) for key, frame in frames.items()},
        masks=_encode_masks(manifest, key_frames, frames),
        has_videos=bool(manifest.test.videos),
        has_masks=bool(manifest.masks),
        charts=charts,
    )


def _build_sections(
    runs: Sequence[InspectedRun], run_errors: Sequence[FrameErrors], videos: Sequence[str]
) -> list[Section]:
    error_masks = {video: np.stack([errors.compute_error_mask(video) for errors in run_errors]) for video in videos}
    # The title's suffix, the run that ranks the events, and which runs misclassify the frames.
    selections = [("", 0, [True])]
    example_count = MAX_EXAMPLE_COUNT
    if len(runs) > 1:
        selections = [(" of A only", 0, [True, False]), (" of B only", 1, [False, True]), (" of both", 0, [True, True])]
        example_count = MAX_COMPARISON_EXAMPLE_COUNT
    sections = []
    for suffix, run_index, pattern in selections:
        masks = {video: np.equal(mask.T, pattern).all(axis=1) for video, mask in error_masks.items()}
        for title, find_events in (("Misses", find_misses), ("False alarms", find_false_alarms)):
            events = find_events(run_errors[run_index], masks)
            frame_count = sum(len(event.frame_indices) for event in events)
            sections.append(
                Section(title + suffix, events[:example_count], len(events), frame_count, runs[run_index].name)
            )
    return sections


def _encode_masks(
    manifest: DatasetManifest, key_frames: Mapping[str, set[int]], frames: Mapping[tuple[str, int], Frame]
) -> dict[tuple[str, int], str]:
    """Return the data URI of each key frame that has a mask, by video and frame index."""
    images = {}
    for video in key_frames.keys() & manifest.masks.keys():
        masks = manifest.masks[video]()
        for frame_index in key_frames[video]:
            images[video, frame_index] = encode_mask(frames[video, frame_index], masks[frame_index])
    return images
