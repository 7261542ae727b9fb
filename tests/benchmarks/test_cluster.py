"""SLURM submission and polling, against mock `sbatch` and `sacct` programs."""

import os
import pickle
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import pytest
import submitit

from vadbench.benchmarks import cluster
from vadbench.benchmarks.cluster import ClusterExecutor

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the mock programs are shell scripts")

MOCK_PROGRAMS = {
    "srun": "",
    "sbatch": """
        if [ -e reject-cpu-jobs ] && ! grep -q gpus-per-node "$1"; then echo "GPU required" >&2; exit 1; fi
        cp "$1" submitted.sh
        echo "Submitted batch job 7"
    """,
    "sacct": 'echo "JobID|State|NodeList"; echo "7|$(cat state)|node"',
}


@dataclass(eq=False)
class MockTask:
    job: SimpleNamespace


def create_task(uses_gpu=True, process_count=1):
    return MockTask(SimpleNamespace(process_count=process_count, uses_gpu=uses_gpu))


@pytest.fixture
def run_on_slurm(tmp_path, monkeypatch):
    """Return a function that runs tasks, whose job has the next of `states` at each poll and then succeeds."""
    for name, script in MOCK_PROGRAMS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(cluster, "MAX_SACCT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(submitit.Job, "_results_timeout_s", 0)

    def run_on_slurm(tasks, overrides=None, states=()):
        remaining_states = list(states)

        def advance_job(seconds):
            if remaining_states:
                Path("state").write_text(remaining_states.pop(0))
            else:
                Path("logs/7_0_result.pkl").write_bytes(pickle.dumps(("success", "result")))

        monkeypatch.setattr(cluster, "time", SimpleNamespace(sleep=advance_job))
        return dict(ClusterExecutor("slurm", overrides or {}, tmp_path / "logs").run_tasks(tasks))

    return run_on_slurm


def read_resource_directives():
    return set(re.findall(r"#SBATCH --([\w-]*(?:gpu|gres)[\w-]*=\S+)", Path("submitted.sh").read_text()))


@pytest.mark.parametrize("state", ["SUSPENDED", "CONFIGURING", "RESIZING", "REQUEUE_HOLD", "STAGE_OUT", "PREEMPTED"])
def test_job_in_a_transient_state_is_awaited(run_on_slurm, state):
    task = create_task()
    assert run_on_slurm([task], states=[state, "RUNNING"]) == {task: "result"}


@pytest.mark.parametrize("state", ["FAILED", "CANCELLED by 1000", "OUT_OF_MEMORY", "TIMEOUT"])
def test_terminal_state_after_a_suspension_is_reported(run_on_slurm, state):
    task = create_task()
    assert f"ended without a result (state {state})" in run_on_slurm([task], states=["SUSPENDED", state])[task]


@pytest.mark.parametrize(
    ("overrides", "expected_directives"),
    [
        ({}, set()),
        ({"gpus_per_node": 2, "slurm_mem_per_gpu": "8G"}, set()),
        ({"slurm_gres": "gpu:a100:1,scratch:10"}, {"gres=scratch:10"}),
        ({"slurm_additional_parameters": {"gpus": 1}}, set()),
    ],
)
def test_cpu_only_task_requests_no_gpu(run_on_slurm, overrides, expected_directives):
    run_on_slurm([create_task(uses_gpu=False)], overrides)
    assert read_resource_directives() == expected_directives


@pytest.mark.parametrize(
    ("overrides", "expected_directives"),
    [
        ({}, {"gpus-per-node=2"}),
        ({"gpus_per_node": 4}, {"gpus-per-node=4"}),
        ({"slurm_gres": "gpu:a100:2"}, {"gres=gpu:a100:2"}),
        ({"slurm_gres": "scratch:10"}, {"gres=scratch:10", "gpus-per-node=2"}),
        ({"slurm_mem_per_gpu": "8G"}, {"mem-per-gpu=8G", "gpus-per-node=2"}),
        ({"slurm_additional_parameters": {"gpus": 2}}, {"gpus=2"}),
    ],
)
def test_gpu_task_requests_one_gpu_per_process_unless_overridden(run_on_slurm, overrides, expected_directives):
    run_on_slurm([create_task(process_count=2)], overrides)
    assert read_resource_directives() == expected_directives


def test_rejected_array_does_not_abandon_the_accepted_one(run_on_slurm):
    Path("reject-cpu-jobs").touch()
    cpu_task = create_task(uses_gpu=False)
    gpu_task = create_task()
    results = run_on_slurm([cpu_task, gpu_task])
    assert "GPU required" in results[cpu_task]
    assert results[gpu_task] == "result"
