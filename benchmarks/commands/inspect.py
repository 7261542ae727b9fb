"""`vadbench inspect`."""

__lazy_modules__ = ["vadbench.benchmarks.inspection.anomaly_maps", "vadbench.benchmarks.inspection.anomaly_page"]

import re
import zlib
from collections.abc import Sequence
from pathlib import Path

from vadbench.benchmarks.inspection.anomaly_maps import MapLoader
from vadbench.benchmarks.inspection.anomaly_page import render_anomaly_page
from vadbench.benchmarks.inspection.classification_page import render_classification_page
from vadbench.benchmarks.inspection.runs import InspectedRun, load_manifest, load_runs, select_videos
from vadbench.benchmarks.output_files import read_header, select_output_path
from vadbench.datamodules.datasets.crowd_splits import CrowdManifest
from vadbench.errors import InputError
from vadbench.filesystem import ensure_writable, write_text

PAGE_SIGNATURE = '<meta name="generator" content="vadbench inspect">'
MAX_NAME_PART_BYTE_COUNT = 48  # keeps the file name under 255 bytes


def run_inspect(
    run_directory: Path,
    other_run_directory: Path | None,
    video_names: Sequence[str],
    output_directory: Path,
    method_names: Sequence[str],
    data_directory: Path | None,
    boxes_directory: Path | None,
) -> None:
    """Write the page of one or two runs into `output_directory`, and print its path."""
    runs = load_runs([run_directory, other_run_directory] if other_run_directory else [run_directory])
    run_methods = dict.fromkeys(run.record.method for run in runs)
    if unknown_names := [name for name in method_names if name not in run_methods]:
        raise InputError(f"--method {unknown_names[0]} is not the method of a run; expected {' or '.join(run_methods)}")
    videos = select_videos(runs[0], video_names)
    manifest = load_manifest(runs[0], data_directory)
    ensure_writable(output_directory)
    if isinstance(manifest, CrowdManifest):
        page = render_classification_page(runs, videos, manifest)
    else:
        page = render_anomaly_page(runs, videos, MapLoader(manifest, method_names, boxes_directory))
    file_name = _format_file_name(runs, videos if video_names else [])
    page_path = select_output_path(output_directory / file_name, lambda path: PAGE_SIGNATURE in read_header(path))
    write_text(page_path, page)
    print(page_path)


def _format_file_name(runs: Sequence[InspectedRun], videos: Sequence[str]) -> str:
    """Return `DATASET-ROW-seed-N[-vs-ROW-seed-N][-VIDEOS].html`."""
    run_names = (f"{_format_name_part(run.record.row)}-seed-{run.record.seed}" for run in runs)
    table_name = _format_name_part(runs[0].record.dataset.name)
    if runs[0].record.task == "classification":
        table_name += f"-{runs[0].record.primary_metric[0]}"
    video_suffix = f"-{_format_name_part('-'.join(videos))}" if videos else ""
    return f"{table_name}-{'-vs-'.join(run_names)}{video_suffix}.html"


def _format_name_part(name: str) -> str:
    encoded_name = re.sub(r"[^\w.=+-]", "_", name).encode()
    if len(encoded_name) > MAX_NAME_PART_BYTE_COUNT:  # the checksum keeps rows with a common prefix distinct
        return f"{encoded_name[: MAX_NAME_PART_BYTE_COUNT - 9].decode(errors='ignore')}-{zlib.crc32(encoded_name):08x}"
    return encoded_name.decode()
