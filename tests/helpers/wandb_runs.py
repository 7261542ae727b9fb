"""Reading back what W&B has stored offline in ./runs."""

import json
import os
import struct
from pathlib import Path
from typing import NamedTuple

from wandb.proto.wandb_internal_pb2 import Record, RunRecord

LOG_BLOCK_BYTES = 32768
LOG_HEADER_BYTES = 7
FINAL_FRAGMENT_TYPES = (1, 4)


class OfflineRun(NamedTuple):
    metadata: RunRecord
    history: list[dict]
    files_directory: Path
    config: dict
    exit_code: int | None


def iterate_log_records(path):
    """Parse LevelDB's log format: blocks of fragments, each with a header of checksum, length and type."""
    content = path.read_bytes()
    offset = LOG_HEADER_BYTES
    payload = b""
    while offset + LOG_HEADER_BYTES <= len(content):
        remaining_block_bytes = LOG_BLOCK_BYTES - offset % LOG_BLOCK_BYTES
        if remaining_block_bytes < LOG_HEADER_BYTES:
            offset += remaining_block_bytes
            continue
        _, length, fragment_type = struct.unpack_from("<IHB", content, offset)
        offset += LOG_HEADER_BYTES
        payload += content[offset : offset + length]
        offset += length
        if fragment_type in FINAL_FRAGMENT_TYPES:
            yield Record.FromString(payload)
            payload = b""


def read_offline_runs():
    runs = []
    for path in sorted(Path("runs/wandb").glob("offline-run-*/*.wandb"), key=os.path.getmtime):
        records = list(iterate_log_records(path))
        metadata = next(record.run for record in records if record.HasField("run"))
        rows = [record.history.item for record in records if record.HasField("history")]
        history = [{item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in row} for row in rows]
        updates = [*metadata.config.update, *(update for record in records for update in record.config.update)]
        config = {update.key: json.loads(update.value_json) for update in updates}
        exit_code = next((record.exit.exit_code for record in records if record.HasField("exit")), None)
        runs.append(OfflineRun(metadata, history, path.parent / "files", config, exit_code))
    return runs


def list_export_markers():
    return list(Path("runs").rglob(".wandb-*line"))
