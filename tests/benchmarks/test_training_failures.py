"""Training, scoring and localization keep earlier work, and report each error with its cause."""

import errno
import os
import re
from datetime import timedelta
from functools import partialmethod
from pathlib import Path
from typing import Literal

import pytest
import torch
from tqdm import tqdm

from vadbench.benchmarks import training_callbacks
from vadbench.benchmarks.jobs import Job
from vadbench.benchmarks.localization import compute_localization
from vadbench.benchmarks.training import train
from vadbench.errors import InputError
from vadbench.lightning_modules.base import Detections
from vadbench.lightning_modules.method import AnomalyMethod
from vadbench.lightning_modules.stream import Scores

TRAINING_DIRECTORY = Path("training")
STEP_COUNT = 10  # enough for one row of the CSV log


def raise_error(error_type):
    raise error_type("raised by the user's code")


class LinearMethod(AnomalyMethod):
    """Trains under its own autocast, optionally fails in training, and always fails in scoring."""

    splits_batches = True
    uses_gpu = False

    def __init__(self, failure: Literal["none", "bug", "input"] = "none") -> None:
        super().__init__()
        self.save_hyperparameters()
        self.network = torch.nn.Linear(2, 1)

    def training_batches(self, videos):
        return [torch.ones(2, 2)] * STEP_COUNT

    def training_step(self, batch, batch_index):
        if self.hparams.failure != "none":
            raise_error(ValueError if self.hparams.failure == "bug" else InputError)
        with torch.autocast("cpu", torch.bfloat16):
            loss = self.network(batch).float().mean()
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

    def score_frames(self, frames, state) -> tuple[Scores, None]:
        return raise_error(ValueError)


def create_job(**settings):
    return Job.from_method(f"{__name__}:LinearMethod", settings)


def test_the_summary_has_the_precision_of_training(anomaly_datamodule):
    _, training = train(create_job(), anomaly_datamodule, TRAINING_DIRECTORY, "first")
    assert training.precision == "bfloat16"


def test_a_failed_step_leaves_no_precision_observer_active(anomaly_datamodule):
    with pytest.raises(ValueError, match="user's code"):
        train(create_job(failure="bug"), anomaly_datamodule, TRAINING_DIRECTORY, "first")
    assert not torch.overrides.has_torch_function((torch.ones(1),))


def test_training_that_cannot_resume_keeps_the_earlier_logs(anomaly_datamodule):
    checkpoint_path, _ = train(create_job(), anomaly_datamodule, TRAINING_DIRECTORY, "first")
    checkpoint_path.write_bytes(b"damaged")
    train(create_job(), anomaly_datamodule, TRAINING_DIRECTORY, "first")
    assert len(list(TRAINING_DIRECTORY.glob("version_*/metrics.csv"))) == 2


@pytest.mark.parametrize("filename", ["notes.txt", "best.ckpt", "plots/loss.png"])
def test_training_leaves_the_files_of_a_user(anomaly_datamodule, filename):
    path = TRAINING_DIRECTORY / filename
    path.parent.mkdir(parents=True)
    path.write_text("mine")
    train(create_job(), anomaly_datamodule, TRAINING_DIRECTORY, "first")
    assert path.read_text() == "mine"


@pytest.fixture
def refresh_every_step(monkeypatch):
    monkeypatch.setattr(training_callbacks, "LOG_FILE_REFRESH_SECONDS", 0)


@pytest.mark.usefixtures("refresh_every_step")
def test_training_works_with_progress_bars_disabled(anomaly_datamodule, monkeypatch, capsys):
    monkeypatch.setattr(tqdm, "__init__", partialmethod(tqdm.__init__, disable=True))  # as TQDM_DISABLE=1 does
    _, training = train(create_job(), anomaly_datamodule, TRAINING_DIRECTORY, "first")
    assert training.steps == STEP_COUNT
    assert capsys.readouterr().err == ""


def test_a_short_training_draws_no_progress_bar_in_a_log_file(anomaly_datamodule, capsys):
    train(create_job(), anomaly_datamodule, TRAINING_DIRECTORY, "first")
    assert capsys.readouterr() == ("", "")


@pytest.mark.usefixtures("refresh_every_step")
def test_the_progress_bar_is_on_standard_error_and_is_erased(anomaly_datamodule, capsys):
    train(create_job(), anomaly_datamodule, TRAINING_DIRECTORY, "first")
    output = capsys.readouterr()
    assert output.out == ""
    assert f"{STEP_COUNT}/{STEP_COUNT}" in output.err
    assert re.search(r"\r +\r$", output.err)


@pytest.mark.usefixtures("refresh_every_step")
def test_the_progress_bar_of_a_resumed_training_continues_its_count(anomaly_datamodule, monkeypatch, capsys):
    monkeypatch.setattr("vadbench.benchmarks.training.CHECKPOINT_INTERVAL", timedelta(0))

    def fail_after_six_steps(method):
        if method.consumed_batch_count > 6:
            raise_error(ValueError)

    with monkeypatch.context() as patch:
        patch.setattr(LinearMethod, "on_after_backward", fail_after_six_steps)
        with pytest.raises(ValueError, match="user's code"):
            train(create_job(), anomaly_datamodule, TRAINING_DIRECTORY, "first")
    assert re.search(r"\r +\r$", capsys.readouterr().err)
    train(create_job(), anomaly_datamodule, TRAINING_DIRECTORY, "first")
    assert re.findall(rf"(\d+)/{STEP_COUNT} ", capsys.readouterr().err) == ["6", "7", "8", "9", "10"]


@pytest.mark.parametrize(
    ("failing_function", "expected_path"),
    [
        ("csv.DictWriter.writerows", "version_0"),
        ("yaml.dump", "version_0"),
        ("pathlib.Path.write_bytes", "last.ckpt"),
    ],
)
def test_a_full_disk_error_names_its_path(anomaly_datamodule, monkeypatch, failing_function, expected_path):
    def raise_disk_full(*arguments, **options):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(failing_function, raise_disk_full)
    with pytest.raises(OSError, match=expected_path):
        train(create_job(), anomaly_datamodule, TRAINING_DIRECTORY, "first")


@pytest.mark.slow
def test_a_bug_in_a_ddp_process_keeps_its_traceback(anomaly_datamodule):
    with pytest.raises(torch.multiprocessing.ProcessRaisedException, match="in raise_error"):
        train(create_job(failure="bug").with_ddp(2), anomaly_datamodule, TRAINING_DIRECTORY, "first")


@pytest.mark.slow
def test_an_input_error_in_a_ddp_process_is_one_message(anomaly_datamodule):
    with pytest.raises(InputError) as exception_info:
        train(create_job(failure="input").with_ddp(2), anomaly_datamodule, TRAINING_DIRECTORY, "first")
    assert str(exception_info.value) == "in a DDP process: raised by the user's code"


def test_a_bug_in_localization_is_logged_with_its_traceback(anomaly_datamodule, tmp_path, caplog):
    detections = {video.name: Detections() for video in anomaly_datamodule.test_videos}
    assert compute_localization([(LinearMethod(), anomaly_datamodule)], detections, tmp_path) == {}
    assert "in raise_error" in caplog.text
