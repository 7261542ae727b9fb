"""The duration of each command in a new process, on small and large inputs, with a lower bound for each."""

import logging
import os
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import psutil

from vadbench.benchmarks import machine
from vadbench.benchmarks.profiling.report import ProfilingReport
from vadbench.benchmarks.profiling.samples import (
    AVENUE_LOOP_COUNT,
    MINUTE_LOOP_COUNT,
    TRAINING_VIDEO_INDEX,
    VideoSample,
    get_boxes_directory,
)
from vadbench.errors import InputError
from vadbench.filesystem import create_temporary_directory, write_text
from vadbench.leaderboard.evaluation.prediction_files.scores import write_scores
from vadbench.leaderboard.records import (
    RECORD_FILE,
    SCORES_FILE,
    AnomalyRecord,
    ClassificationRecord,
    read_records,
    write_record,
)
from vadbench.leaderboard.reports.formats import EMPTY_CELL, TableRow
from vadbench.lightning_modules.execution import select_device

RECORD_COUNTS = (100, 1000)  # made by copying the suite's records under other row names and seeds
COPIED_SEED_COUNT = 3
MAX_TEMPLATE_RECORD_COUNT = 16
MEMORY_SAMPLING_INTERVAL_SECONDS = 0.02
DATASET_SAMPLES = (
    VideoSample((64, 48), person_count=8, loop_count=AVENUE_LOOP_COUNT // 16, video_count=16),
    VideoSample((64, 48), person_count=8, loop_count=10 * AVENUE_LOOP_COUNT // 16, video_count=16),
)
CAMERA_SAMPLES = (
    VideoSample((640, 360), person_count=8, loop_count=MINUTE_LOOP_COUNT),
    VideoSample((640, 360), person_count=8, loop_count=10 * MINUTE_LOOP_COUNT),
)

logger = logging.getLogger("vadbench")


@dataclass(frozen=True)
class MinimalStep:
    """Work that a command cannot avoid. `source` is Python code in which `path` is the command's input."""

    description: str
    source: str


PROGRAM_PREAMBLE = "import pathlib, sys; path = pathlib.Path(sys.argv[1])"
START_PYTHON = MinimalStep("starting Python", "pass")
IMPORT_LIGHTNING = MinimalStep("importing Lightning", "import pytorch_lightning")
PARSE_RECORDS = MinimalStep(
    "parsing the JSON", f"import json; [json.loads(file.read_bytes()) for file in path.rglob({RECORD_FILE!r})]"
)
PARSE_CSV = MinimalStep("parsing the CSV", "import csv, numpy; list(csv.reader(path.open()))")
DECODE_VIDEOS = MinimalStep(
    "decoding",
    """import av
for file in map(av.open, path.rglob("[0-9]*.mp4")):
    file.streams.video[0].thread_type = "AUTO"
    sum(1 for _ in file.decode())""",
)


@dataclass(frozen=True)
class Command:
    name: str
    input_description: str
    arguments: Sequence[str | Path]
    minimal_steps: Sequence[MinimalStep] = ()  # together they give the lower bound
    input_path: Path = Path()


@dataclass(frozen=True)
class ProcessUsage:
    seconds: float
    peak_memory_mb: float  # without child processes


@dataclass(frozen=True)
class CommandMeasurement:
    command: str
    input_description: str
    seconds: float
    lower_bound_seconds: float | None
    lower_bound_description: str
    peak_memory_mb: float

    def format_row(self) -> TableRow:
        lower_bound = EMPTY_CELL
        if self.lower_bound_seconds is not None:
            lower_bound = f"{self.lower_bound_seconds:.2f}, {self.lower_bound_description}"
        return {
            "Command": self.command,
            "Input": self.input_description,
            "Seconds": f"{self.seconds:.2f}",
            "Its limit": lower_bound,
            "Main process, MB": f"{self.peak_memory_mb:,.0f}",
        }


def measure_commands(suite_name: str) -> ProfilingReport:
    """Time the commands, with `suite_name` for `bench`. They share a cache directory that is initially empty."""
    with create_temporary_directory() as temporary_directory:
        measurements = [
            _measure_command(command, temporary_directory / "cache")
            for command in _generate_commands(suite_name, temporary_directory)
        ]
    return ProfilingReport.from_measurements(measurements, f"Hardware: {machine.describe_hardware(select_device())}.")


def _generate_commands(suite_name: str, temporary_directory: Path) -> Iterator[Command]:
    """Each command must be run before the next is requested, because later inputs are made from earlier outputs."""
    runs_directory = temporary_directory / "runs"
    bench_arguments: list[str | Path] = ["--suite", suite_name, "--out", runs_directory]
    yield Command("--help", EMPTY_CELL, [], [START_PYTHON])
    yield Command("bench", "the suite", bench_arguments)
    yield Command("bench", "the suite, finished earlier", bench_arguments, [IMPORT_LIGHTNING])

    records = read_records(runs_directory)
    run_directory, first_record = next(iter(records.items()))
    yield Command("plot", "one run", [run_directory, "--out", temporary_directory / "plots"])
    for record_count in RECORD_COUNTS:
        directory = temporary_directory / f"records-{record_count}"
        _write_record_copies(records.values(), record_count, directory)
        description = f"{record_count:,} records"
        compared_rows = [f"{first_record.row}-0", f"{first_record.row}-1"]
        yield Command("leaderboard", description, ["--runs", directory], [PARSE_RECORDS], directory)
        yield Command("compare", description, [*compared_rows, "--runs", directory], [PARSE_RECORDS], directory)

    for sample in DATASET_SAMPLES:
        directory = _write_labeled_dataset(sample, temporary_directory)
        scores_path = directory / SCORES_FILE
        description = f"{sample.frame_count:,} frames"
        yield Command("data verify", str(sample), [directory], [DECODE_VIDEOS], directory)
        yield Command("grade", description, [scores_path, "--dataset", directory], [PARSE_CSV], scores_path)

    for sample in CAMERA_SAMPLES:
        yield from _generate_camera_commands(sample, temporary_directory)


def _generate_camera_commands(sample: VideoSample, temporary_directory: Path) -> Iterator[Command]:
    checkpoint_path = temporary_directory / "model.ckpt"
    walkway_directory = sample.write_walkway_videos(temporary_directory)
    crowd_directory = sample.write_crowd_videos(temporary_directory)
    steps = [IMPORT_LIGHTNING, DECODE_VIDEOS]
    arguments: list[str | Path] = [walkway_directory, "--out", checkpoint_path]
    yield Command("fit", str(sample), arguments, steps, walkway_directory)
    arguments = [checkpoint_path, walkway_directory, "--out", temporary_directory / "report"]
    yield Command("score", str(sample), arguments, steps, walkway_directory)
    boxes_directory = get_boxes_directory(crowd_directory)
    arguments = [crowd_directory, "--boxes", boxes_directory, "--out", temporary_directory / "features.csv"]
    yield Command("features", str(sample), arguments, steps, crowd_directory)


def _write_record_copies(
    records: Iterable[AnomalyRecord | ClassificationRecord], record_count: int, output_directory: Path
) -> None:
    """Write `record_count` copies of `records`, as rows named ROW-0, ROW-1, ... with `COPIED_SEED_COUNT` seeds each."""
    records_by_row = {(record.dataset.name, record.row, record.primary_metric[0]): record for record in records}
    templates = list(records_by_row.values())[:MAX_TEMPLATE_RECORD_COUNT]
    for record_index in range(record_count):
        row_index, seed = divmod(record_index, COPIED_SEED_COUNT)
        copy_index, template_index = divmod(row_index, len(templates))
        template = templates[template_index]
        record = template.model_copy(update={"row": f"{template.row}-{copy_index}", "seed": seed})
        write_record(output_directory / str(record_index), record)


def _write_labeled_dataset(sample: VideoSample, temporary_directory: Path) -> Path:
    """Write a dataset whose test videos are `sample`, with random scores in `SCORES_FILE`. Return its directory."""
    directory = temporary_directory / f"dataset-{sample.frame_count}"
    video_names = [str(video_index) for video_index in range(sample.video_count)]
    write_text(directory / "labels.csv", "video,start,end\n" + "".join(f"{name},1,5\n" for name in video_names))
    training_sample = replace(sample, loop_count=1, video_count=1)
    training_sample.write_walkway_videos(temporary_directory, TRAINING_VIDEO_INDEX).rename(directory / "train")
    sample.write_walkway_videos(temporary_directory).rename(directory / "test")
    scores = np.random.default_rng(0).random((sample.video_count, sample.frames_per_video), np.float32)
    write_scores(directory / SCORES_FILE, dict(zip(video_names, scores, strict=True)))
    return directory


def _measure_command(command: Command, cache_directory: Path) -> CommandMeasurement:
    logger.info("Timing %s: %s", command.name, command.input_description)
    usage = _run_python(["-m", "vadbench.benchmarks", *command.name.split(), *command.arguments], cache_directory)
    lower_bound_seconds = None
    if command.minimal_steps:
        program = "\n".join([PROGRAM_PREAMBLE, *(step.source for step in command.minimal_steps)])
        lower_bound_seconds = _run_python(["-c", program, command.input_path], cache_directory).seconds
    return CommandMeasurement(
        command=command.name,
        input_description=command.input_description,
        seconds=usage.seconds,
        lower_bound_seconds=lower_bound_seconds,
        lower_bound_description=" and ".join(step.description for step in command.minimal_steps),
        peak_memory_mb=usage.peak_memory_mb,
    )


def _run_python(arguments: Sequence[str | Path], cache_directory: Path) -> ProcessUsage:
    """Run the interpreter with `arguments` while sampling its memory. Raise `InputError` if it fails."""
    start_time = time.perf_counter()
    process = psutil.Popen(
        [sys.executable, *map(str, arguments)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"VADBENCH_CACHE": str(cache_directory)},
    )
    peak_bytes = 0
    error_output = None
    while error_output is None:
        with suppress(psutil.Error):
            peak_bytes = max(peak_bytes, process.memory_info().rss)
        with suppress(subprocess.TimeoutExpired):
            _, error_output = process.communicate(timeout=MEMORY_SAMPLING_INTERVAL_SECONDS)
    if process.returncode != 0:
        _, _, message = error_output.rpartition("vadbench: ")
        raise InputError(f"a timed command failed: {message.strip()}")
    return ProcessUsage(seconds=time.perf_counter() - start_time, peak_memory_mb=peak_bytes / 1e6)
