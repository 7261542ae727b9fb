"""Runs on several GPUs, on a cluster and under DDP."""

import json
import os
import re
import signal
from pathlib import Path

import pytest
import torch

from vadbench.benchmarks import cluster, machine
from vadbench.benchmarks.checkpoints import load_method_checkpoint
from vadbench.leaderboard.records import read_records
from vadbench.lightning_modules.annealing_vrnn.module import AnnealingVRNN

from helpers.miniature import TINY_SETTINGS

CUSTOM_METHODS_SOURCE = """
import os, torch
from vadbench.lightning_modules.frame_difference import FrameDifference

class RecordsGpu(FrameDifference):
    def get_detections(self, video):
        open(f"gpu-{os.environ['CUDA_VISIBLE_DEVICES']}", "w").close()
        return super().get_detections(video)

class Crash(FrameDifference):
    def on_fit_start(self):
        os._exit(9)

class SplitsBatch(FrameDifference):
    splits_batches = True

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def training_batches(self, videos):
        return [torch.arange(4)] * 3

    def training_step(self, batch, index):
        part = self.own_part(batch)
        open(f"part-{self.global_rank}-{','.join(map(str, part.tolist()))}", "w").close()
        return (self.weight - part).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)
"""


@pytest.fixture
def custom_methods(tmp_path, monkeypatch):
    (tmp_path / "probes.py").write_text(CUSTOM_METHODS_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)


@pytest.mark.slow
def test_each_run_has_one_visible_gpu_and_is_isolated_from_crashes(run_cli, ped2, suite, custom_methods, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "63,61")
    rows = {"a": {"method": "probes:RecordsGpu"}, "b": {"method": "probes:RecordsGpu"}, "probes:Crash": None}
    suite.write_text(json.dumps({"datasets": "ucsd-ped2", "rows": rows}))
    output = run_cli("bench", "--suite", suite, "--methods", "a", "b", "probes:Crash", expect_failure=True)
    assert "1 of 3 runs failed:\n  probes:Crash on ucsd-ped2, seed 0: its process died" in output
    assert sorted(path.name for path in Path().glob("gpu-*")) == ["gpu-61", "gpu-63"]
    assert [record.row for record in read_records(Path("runs")).values()] == ["a", "b"]


def test_ddp_is_rejected_with_too_few_gpus(run_cli, suite, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert "needs 3 GPUs" in run_cli("bench", "--suite", suite, "--ddp", 3, expect_failure=True)


@pytest.mark.slow
def test_submitted_and_local_runs_have_equal_scores(run_cli, ped2, suite, custom_methods, monkeypatch):
    monkeypatch.setattr(cluster, "POLL_INTERVAL_SECONDS", 0.1)
    command = ("bench", "--suite", suite, "--seeds", 0, "--methods", "frame-difference")
    output = run_cli(
        *command, "probes:Crash", "--cluster", "local", "--cluster-set", "timeout_min=5", expect_failure=True
    )
    assert re.search(r"1 of 2 runs failed:\n  probes:Crash .* ended without a result .*; see .*submitit", output)
    run_cli(*command, "--out", "local")
    assert next(Path("runs").rglob("scores.csv")).read_text() == next(Path("local").rglob("scores.csv")).read_text()


def test_cluster_options_reach_sbatch(run_cli, ped2, suite, tmp_path, monkeypatch):
    for name in ("sbatch", "srun"):
        (tmp_path / name).write_text('#!/bin/sh\ncp "$1" submitted.sh\necho "no such partition" >&2\nexit 1\n')
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    command = ("bench", "--suite", suite, "--cluster", "slurm", "--ddp", 2, "--cluster-set")
    assert "no such partition" in run_cli(*command, "slurm_partition=big", expect_failure=True)
    directives = re.findall(r"#SBATCH --([\w-]+=[^\s%]+)", Path("submitted.sh").read_text())
    assert {"partition=big", "array=0-1", "gpus-per-node=2", "time=720"} <= set(directives)
    assert "color" in run_cli(*command, "color=red", expect_failure=True)


@pytest.mark.slow
def test_sigterm_during_training_exits_with_143(run_cli, ped2, suite, monkeypatch):
    def send_sigterm(*arguments):
        signal.raise_signal(signal.SIGTERM)
        return 1.0

    monkeypatch.setattr(AnnealingVRNN, "compute_kl_weight", send_sigterm)
    previous_handler = signal.getsignal(signal.SIGTERM)
    with pytest.raises(SystemExit, match="143"):
        run_cli("bench", "--suite", suite, "--methods", "annealing-vrnn")
    signal.signal(signal.SIGTERM, previous_handler)


@pytest.mark.slow
def test_ddp_trains_a_run_in_two_processes(run_cli, ped2, suite, custom_methods):
    rows = {
        "sp-mlmegan": {"settings": TINY_SETTINGS["sp-mlmegan"]},
        "annealing-vrnn": {"settings": TINY_SETTINGS["annealing-vrnn"]},
    }
    suite.write_text(json.dumps({"datasets": "ucsd-ped2", "rows": rows | {"probes:SplitsBatch": None}}))
    run_cli("bench", "--suite", suite, "--ddp", 2)
    trainings = {record.row: record.training for record in read_records(Path("runs")).values()}
    assert [trainings[row].processes for row in rows] == [2, 2]
    assert [trainings[row].steps for row in rows] == [6, 6]
    assert trainings["frame-difference"].processes == 1
    assert sorted(path.name for path in Path().glob("part-*")) == ["part-0-0,1", "part-1-2,3"]
    run_cli("bench", "--suite", suite, "--methods", "probes:SplitsBatch", "--out", "one")
    ddp_weights, single_process_weights = (
        torch.load(next(Path(directory).glob("*/*/probes*/*/*.ckpt")))["state_dict"] for directory in ("runs", "one")
    )
    assert single_process_weights["weight"] > 0.5
    torch.testing.assert_close(ddp_weights, single_process_weights)


@pytest.mark.slow
def test_methods_without_a_network_use_the_cpu_when_a_gpu_is_available(run_cli, ped2, suite, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    rows = {name: {"settings": TINY_SETTINGS.get(name, {})} for name in ("scene-prior", "lu-2013", "coding-length")}
    suite.write_text(json.dumps({"datasets": "ucsd-ped2", "rows": rows}))
    run_cli("bench", "--suite", suite)
    records = read_records(Path("runs"))
    cpu_description = machine.describe_hardware(torch.device("cpu"))
    for run_directory, record in records.items():
        assert record.environment.hardware == cpu_description
        method, _ = load_method_checkpoint(run_directory / "model.ckpt")
        assert method.device.type == "cpu"
