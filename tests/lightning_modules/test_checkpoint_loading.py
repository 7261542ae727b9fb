"""What a checkpoint stores about its method, and the migration of format version 1 on every loading path."""

import io
import pkgutil
import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import fsspec
import pytest
import pytorch_lightning as pl
import torch

from vadbench import AnomalyMethod, CodingLength, FrameDifference, InputError, InvalidValueError
from vadbench.benchmarks.checkpoints import load_method_checkpoint
from vadbench.lightning_modules.migrations import migrate_checkpoint, reject_renamed_hyperparameters
from vadbench.lightning_modules.registry import METHODS, get_method_class
from vadbench.migrations import FORMAT_VERSION, RENAMED_HYPERPARAMETERS, VERSION_1_METHOD_NAMES

from helpers.miniature import build_method, create_trainer

RELEASED_RUNS_DIRECTORY = Path(__file__).parents[1] / "compatibility/0.3.0/runs/released/synthetic"
RELEASED_PATH = RELEASED_RUNS_DIRECTORY / "coding-length/seed-0/model.ckpt"
RELEASED_HYPERPARAMETERS = torch.load(RELEASED_PATH)["hyper_parameters"]


class UserMethod(AnomalyMethod):
    """Unrelated to any built-in method, with a setting and a buffer named like renamed built-in ones."""

    def __init__(self, side=1):
        super().__init__()
        self.save_hyperparameters()
        self.register_buffer("white", torch.zeros(side))

    def score_frames(self, frames, state):
        raise NotImplementedError


class PlainSubclass(CodingLength):
    pass


class ForwardingSubclass(CodingLength):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)


class SubclassWithOwnSide(CodingLength):
    def __init__(self, side, **kwargs):
        super().__init__(cuboid_size=side, **kwargs)
        self.side = side


class IndirectSubclassWithOwnSide(SubclassWithOwnSide):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)


def create_checkpoint(method, **overrides):
    """Return the checkpoint of an untrained `method`, with `overrides` applied to its `vadbench` entry."""
    checkpoint = {
        "pytorch-lightning_version": pl.__version__,
        "hyper_parameters": dict(method.hparams),
        "state_dict": method.state_dict(),
    }
    method.on_save_checkpoint(checkpoint)
    checkpoint["vadbench"].update(overrides)
    return checkpoint


def write_checkpoint(method, **overrides):
    path = Path("model.ckpt")
    torch.save(create_checkpoint(method, **overrides), path)
    return path


@pytest.fixture(params=["released", "current"])
def checkpoint_path(request, tmp_path):
    """The released coding-length model at ./model.ckpt, in format version 1 or in the current format."""
    if request.param == "released":
        shutil.copyfile(RELEASED_PATH, "model.ckpt")
    else:
        write_checkpoint(CodingLength.load_from_checkpoint(RELEASED_PATH))
    return tmp_path / "model.ckpt"


@pytest.fixture
def server_url(tmp_path, monkeypatch):
    """The URL of a local HTTP server for `tmp_path`."""
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def assert_has_released_hyperparameters(method):
    new_names = RENAMED_HYPERPARAMETERS["coding-length"]
    actual = {old_name: method.hparams[new_name] for old_name, new_name in new_names.items()}
    assert actual == {old_name: RELEASED_HYPERPARAMETERS[old_name] for old_name in new_names}


@pytest.mark.parametrize("method_name", METHODS)
def test_built_in_method_stores_its_registry_name(method_name):
    assert create_checkpoint(build_method(method_name))["vadbench"]["method"] == method_name


@pytest.mark.parametrize("method_class", [UserMethod, PlainSubclass])
def test_user_class_stores_its_import_path(method_class):
    assert pkgutil.resolve_name(create_checkpoint(method_class())["vadbench"]["method"]) is method_class


def test_migration_replaces_the_class_path_by_the_registry_name():
    assert migrate_checkpoint(torch.load(RELEASED_PATH), CodingLength)["vadbench"]["method"] == "coding-length"


def test_migration_keeps_the_submodule_versions():
    checkpoint = create_checkpoint(FrameDifference(), format_version=1)
    migrated = migrate_checkpoint(checkpoint, FrameDifference)
    assert migrated["state_dict"]._metadata == checkpoint["state_dict"]._metadata


def test_migration_tables_name_registered_methods():
    assert {*VERSION_1_METHOD_NAMES.values(), *RENAMED_HYPERPARAMETERS} <= METHODS.keys()


@pytest.mark.parametrize("method_name", RENAMED_HYPERPARAMETERS)
def test_new_hyperparameter_names_are_constructor_arguments(method_name):
    assert set(RENAMED_HYPERPARAMETERS[method_name].values()) <= build_method(method_name).hparams.keys()


def test_user_class_keeps_its_own_names():
    method = UserMethod.load_from_checkpoint(write_checkpoint(UserMethod(side=5), format_version=1))
    assert method.hparams == {"side": 5}
    assert method.white.shape == (5,)


@pytest.mark.parametrize("method_class", [PlainSubclass, ForwardingSubclass])
def test_subclass_of_a_built_in_method_is_migrated(method_class):
    assert_has_released_hyperparameters(method_class.load_from_checkpoint(RELEASED_PATH))


@pytest.mark.parametrize("method_class", [SubclassWithOwnSide, IndirectSubclassWithOwnSide])
def test_subclass_keeps_an_old_name_that_it_declares(method_class):
    assert method_class.load_from_checkpoint(RELEASED_PATH).side == RELEASED_HYPERPARAMETERS["side"]


@pytest.mark.slow
@pytest.mark.parametrize("method_name", ["coding-length", "frame-difference"])
def test_trainer_predicts_from_a_released_ckpt_path(method_name, anomaly_datamodule):
    path = RELEASED_RUNS_DIRECTORY / method_name / "seed-0/model.ckpt"
    loaded_method = get_method_class(method_name).load_from_checkpoint(path)
    untrained_method = get_method_class(method_name)(**loaded_method.hparams)
    predictions = create_trainer().predict(untrained_method, datamodule=anomaly_datamodule, ckpt_path=path)
    expected = loaded_method.score_video(anomaly_datamodule.test_videos[0].frames)
    torch.testing.assert_close(predictions[0].frames, expected.frames)


@pytest.mark.slow
def test_load_from_checkpoint_accepts_a_file_object(checkpoint_path):
    with checkpoint_path.open("rb") as file:
        assert_has_released_hyperparameters(CodingLength.load_from_checkpoint(file))


@pytest.mark.slow
def test_load_from_checkpoint_expands_the_home_directory(checkpoint_path, monkeypatch):
    monkeypatch.setenv("HOME", str(checkpoint_path.parent))
    assert_has_released_hyperparameters(CodingLength.load_from_checkpoint("~/model.ckpt"))


@pytest.mark.slow
def test_load_from_checkpoint_accepts_an_fsspec_url(checkpoint_path):
    fsspec.filesystem("memory").pipe("/model.ckpt", checkpoint_path.read_bytes())
    assert_has_released_hyperparameters(CodingLength.load_from_checkpoint("memory://model.ckpt"))


@pytest.mark.slow
def test_load_from_checkpoint_accepts_an_http_url(checkpoint_path, server_url):
    assert_has_released_hyperparameters(CodingLength.load_from_checkpoint(f"{server_url}/model.ckpt"))


def test_load_from_checkpoint_applies_a_positional_map_location(checkpoint_path):
    original_locations = []

    def record_location(storage, location):
        original_locations.append(location)
        return storage

    CodingLength.load_from_checkpoint(checkpoint_path, record_location)
    assert set(original_locations) == {"cpu"}


def test_keyword_argument_overrides_a_stored_hyperparameter(checkpoint_path):
    assert CodingLength.load_from_checkpoint(checkpoint_path, motion_threshold=3).hparams.motion_threshold == 3


def test_old_keyword_argument_is_rejected_with_its_new_name():
    with pytest.raises(InvalidValueError, match="'least_change' was renamed to 'motion_threshold'"):
        CodingLength.load_from_checkpoint(RELEASED_PATH, least_change=3)


@pytest.mark.parametrize(("filename", "content"), [("old.yaml", "side: 5\n"), ("old.csv", "key,value\nside,5\n")])
def test_old_name_in_hparams_file_is_rejected_with_its_new_name(filename, content):
    Path(filename).write_text(content)
    with pytest.raises(InvalidValueError, match="'side' was renamed to 'cuboid_size'"):
        CodingLength.load_from_checkpoint(RELEASED_PATH, hparams_file=filename)


@pytest.mark.parametrize("method_class", [UserMethod, SubclassWithOwnSide])
def test_name_that_a_user_class_declares_is_not_rejected(method_class):
    reject_renamed_hyperparameters(method_class, ["side"])


def test_load_from_checkpoint_cannot_be_called_on_an_instance():
    with pytest.raises(TypeError, match="cannot be called on an instance"):
        CodingLength().load_from_checkpoint(RELEASED_PATH)


@pytest.mark.parametrize("load", [FrameDifference.load_from_checkpoint, load_method_checkpoint], ids=["class", "cli"])
def test_newer_format_is_rejected(load):
    path = write_checkpoint(FrameDifference(), format_version=FORMAT_VERSION + 1)
    with pytest.raises(InputError, match=rf"model\.ckpt needs a newer vadbench.*version {FORMAT_VERSION + 1}"):
        load(path)


def test_trainer_rejects_a_newer_format(anomaly_datamodule):
    path = write_checkpoint(FrameDifference(), format_version=FORMAT_VERSION + 1)
    with pytest.raises(InvalidValueError, match="needs a newer vadbench"):
        create_trainer().predict(FrameDifference(), datamodule=anomaly_datamodule, ckpt_path=path)


@pytest.mark.parametrize("load", [FrameDifference.load_from_checkpoint, load_method_checkpoint], ids=["class", "cli"])
@pytest.mark.parametrize("content", [{"state_dict": {}}, torch.zeros(1)], ids=["dictionary", "tensor"])
def test_foreign_torch_file_is_rejected(load, content):
    torch.save(content, "other.ckpt")
    with pytest.raises(InputError, match="not a checkpoint of vadbench"):
        load(Path("other.ckpt"))


def test_load_method_checkpoint_requires_the_name_of_a_user_class():
    path = write_checkpoint(UserMethod())
    with pytest.raises(InputError, match="name it with --method"):
        load_method_checkpoint(path)
    method, _ = load_method_checkpoint(path, f"{__name__}:UserMethod")
    assert type(method) is UserMethod


@pytest.mark.slow
def test_load_method_checkpoint_opens_the_file_once(checkpoint_path, monkeypatch):
    def read_and_delete(path, mode):
        monkeypatch.setattr(Path, "open", original_open)
        buffer = io.BytesIO(path.read_bytes())
        path.unlink()
        return buffer

    original_open = Path.open
    monkeypatch.setattr(Path, "open", read_and_delete)
    method, _ = load_method_checkpoint(checkpoint_path)
    assert not checkpoint_path.exists()
    assert_has_released_hyperparameters(method)
