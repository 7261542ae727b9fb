"""The DataModules as a user of plain Lightning modules sees them."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.cli import LightningCLI
from torchvision.transforms import v2

from vadbench import AvenueDataModule, ClipBatch, InputError, InvalidValueError, MEDDataModule, UCSDDataModule
from vadbench.datamodules import clip_cache
from vadbench.datamodules.clip_dataset import convert_frames
from vadbench.datamodules.clip_options import ClipOptions, read_clip_options
from vadbench.datamodules.datasets.crowd_splits import select_test_labels
from vadbench.datamodules.modules import TrainOnlyDataModule
from vadbench.datamodules.registry import DATASETS
from vadbench.datamodules.types import UNLABELED, Video

from helpers.miniature import AVENUE, create_trainer, generate_frames, write_avenue, write_repackaged_layout

NORMALIZE = v2.Normalize([0.5], [0.25])


class TrainingOnlyModule(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.level = torch.nn.Parameter(torch.zeros(()))

    def training_step(self, batch, batch_idx):
        return (batch.frames - self.level).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


class ValidatingModule(TrainingOnlyModule):
    def validation_step(self, batch, batch_idx):
        self.log("val/loss", self.training_step(batch, batch_idx))


def concatenate_field(loader, field_name):
    return torch.cat([getattr(batch, field_name) for batch in loader])


def list_clip_keys(loader):
    return [key for batch in loader for key in zip(batch.video_index.tolist(), batch.frame_index.tolist(), strict=True)]


def create_blank_videos(video_count, shape=(6, 4, 4, 1)):
    return [Video(str(index), np.zeros(shape, np.uint8), fps=10) for index in range(video_count)]


def fit_and_load_checkpoint(data):
    trainer = create_trainer(max_steps=1)
    trainer.fit(TrainingOnlyModule(), datamodule=data)
    trainer.save_checkpoint("model.ckpt")
    return torch.load("model.ckpt", weights_only=True)


@pytest.fixture
def avenue(tmp_path, monkeypatch):
    monkeypatch.setitem(DATASETS, "avenue", AVENUE)
    write_avenue(tmp_path / "data")


@pytest.mark.parametrize("datamodule_class", [UCSDDataModule, AvenueDataModule, MEDDataModule])
def test_a_missing_dataset_is_reported_by_prepare_data(datamodule_class):
    data = datamodule_class(data="nowhere")
    assert list(Path().iterdir()) == []
    with pytest.raises(InputError, match="vadbench data download"):
        data.prepare_data()


@pytest.mark.parametrize(
    "arguments",
    [{"clip_length": 0}, {"image_size": 64}, {"channels": 2}, {"val_fraction": 1}, {"batch_size": 0}, {"scene": "x"}],
)
def test_an_invalid_argument_is_named(arguments):
    with pytest.raises(InvalidValueError, match=next(iter(arguments))):
        UCSDDataModule(**arguments)


def test_a_loader_works_without_a_trainer(ped2):
    batch = next(iter(UCSDDataModule("ped2", clip_length=3, batch_size=4).train_dataloader()))
    assert isinstance(batch, ClipBatch)
    assert batch.frames.shape == (4, 3, 1, 32, 48)
    assert batch.labels is None


def test_batch_indices_locate_each_clip(ped2):
    data = UCSDDataModule("ped2", clip_length=3, val_fraction=0.5)
    batch = next(iter(data.train_dataloader()))
    for clip, video_index, frame_index in zip(batch.frames, batch.video_index, batch.frame_index, strict=True):
        expected_frames = generate_frames(data.train_videos[video_index].name)[frame_index - 2 : frame_index + 1]
        assert torch.equal(clip[:, 0], torch.from_numpy(expected_frames) / 255)


def test_test_clips_are_in_video_order(ped2):
    assert list_clip_keys(UCSDDataModule(clip_length=10).test_dataloader()) == [
        (0, 9),
        (0, 10),
        (0, 11),
        (1, 9),
        (2, 7),
    ]


def test_repackaged_jpegs_give_one_channel(ped2, tmp_path):
    data = UCSDDataModule(data=write_repackaged_layout(tmp_path / "repackaged"))
    assert next(iter(data.test_dataloader())).frames.shape[2] == 1


def test_gray_videos_stored_as_rgb_give_one_channel():
    assert TrainOnlyDataModule(create_blank_videos(1, (6, 4, 4, 3))).channel_count == 1


@pytest.mark.parametrize(("channels", "expected_count"), [(None, 3), (1, 1)])
def test_a_color_dataset_gives_three_channels_by_default(avenue, channels, expected_count):
    assert next(iter(AvenueDataModule(channels=channels).train_dataloader())).frames.shape[2] == expected_count


@pytest.mark.parametrize("channels", [1, 3])
def test_cached_resized_clips_equal_converted_frames(avenue, channels):
    data = AvenueDataModule(image_size=(13, 17), channels=channels)
    expected_clip = convert_frames(data.test_videos[1].frames[-5:], (13, 17), channels)
    assert torch.equal(concatenate_field(data.test_dataloader(), "frames")[-1], expected_clip)


def test_resized_frames_are_read_from_the_cache(ped2, monkeypatch):
    UCSDDataModule(image_size=(8, 12)).setup("fit")
    monkeypatch.delattr(clip_cache, "resize_frame")
    assert next(iter(UCSDDataModule(image_size=(8, 12)).train_dataloader())).frames.shape[-2:] == (8, 12)


def test_videos_of_different_sizes_need_an_image_size():
    with pytest.raises(InputError, match="set image_size"):
        TrainOnlyDataModule(create_blank_videos(1) + create_blank_videos(1, (6, 8, 8, 1))).train_dataloader()


@pytest.mark.parametrize(("val_fraction", "expected_names"), [(0, []), (0.01, ["5"]), (0.2, ["2", "7"])])
def test_validation_holds_out_whole_training_videos(val_fraction, expected_names):
    data = TrainOnlyDataModule(create_blank_videos(10), val_fraction=val_fraction)
    assert [video.name for video in data.val_videos] == expected_names
    assert sorted(video.name for video in data.train_videos + data.val_videos) == list("0123456789")


@pytest.mark.parametrize(("video_count", "val_fraction"), [(1, 0.1), (2, 0.9)])
def test_validation_must_leave_a_training_video(video_count, val_fraction):
    with pytest.raises(InvalidValueError, match="leaves none to train on"):
        TrainOnlyDataModule(create_blank_videos(video_count), val_fraction=val_fraction).setup("fit")


@pytest.mark.parametrize("val_fraction", [0, 0.5])
@pytest.mark.parametrize("module_class", [TrainingOnlyModule, ValidatingModule])
def test_validation_runs_only_with_both_a_split_and_a_step(module_class, val_fraction):
    trainer = create_trainer(max_epochs=2)
    trainer.fit(module_class(), datamodule=TrainOnlyDataModule(create_blank_videos(2), val_fraction=val_fraction))
    assert trainer.global_step == 2
    assert ("val/loss" in trainer.callback_metrics) == (module_class is ValidatingModule and val_fraction > 0)


def test_validate_without_a_split_names_val_fraction():
    with pytest.raises(InputError, match="val_fraction"):
        create_trainer().validate(ValidatingModule(), datamodule=TrainOnlyDataModule(create_blank_videos(2)))


def test_validation_does_not_advance_the_global_random_state(ped2):
    loader = UCSDDataModule(val_fraction=0.5, transform=v2.RandomHorizontalFlip()).val_dataloader
    random_state = torch.get_rng_state()
    list(loader())
    assert torch.equal(torch.get_rng_state(), random_state)


def test_a_copy_with_other_options_shares_the_loaded_videos(ped2):
    data = UCSDDataModule()
    assert data.with_options(ClipOptions(val_fraction=0.5)).test_videos[0] is data.test_videos[0]
    assert data.val_videos == []


def test_a_loaded_datamodule_is_pickled_without_frames(ped2):
    data = UCSDDataModule(image_size=(16, 24))
    data.setup()
    pickled_data = pickle.dumps(data)
    assert len(pickled_data) < data.test_videos[0].frames.nbytes
    assert pickle.loads(pickled_data).pixel_digest == data.pixel_digest


def test_training_clips_get_the_whole_transform(ped2):
    transform = v2.Compose([v2.RandomHorizontalFlip(p=1), NORMALIZE])
    expected_frames = NORMALIZE(concatenate_field(UCSDDataModule().train_dataloader(), "frames").flip(-1))
    assert torch.equal(
        concatenate_field(UCSDDataModule(transform=transform).train_dataloader(), "frames"), expected_frames
    )


@pytest.mark.parametrize("loader_name", ["val_dataloader", "test_dataloader", "predict_dataloader"])
def test_evaluation_clips_get_only_the_deterministic_steps(ped2, loader_name):
    transformed_frames, original_frames = (
        concatenate_field(getattr(UCSDDataModule(val_fraction=0.5, transform=transform), loader_name)(), "frames")
        for transform in (v2.Compose([v2.RandomHorizontalFlip(p=1), NORMALIZE]), None)
    )
    assert torch.equal(transformed_frames, NORMALIZE(original_frames))


def test_a_random_function_is_rejected_before_training(ped2):
    with pytest.raises(InvalidValueError, match="separate steps"):
        UCSDDataModule(transform=lambda clip: clip * 2 + torch.randn_like(clip)).train_dataloader()


def test_a_checkpoint_stores_the_resolved_options(ped2):
    data = UCSDDataModule(clip_length=2, image_size=(8, 12), transform=v2.RandomHorizontalFlip())
    assert read_clip_options(fit_and_load_checkpoint(data)) == ClipOptions(
        clip_length=2, image_size=(8, 12), channels=1
    )


def test_options_of_a_model_with_external_preprocessing_are_refused(ped2):
    with pytest.raises(InputError, match="Normalize"):
        read_clip_options(fit_and_load_checkpoint(UCSDDataModule(transform=NORMALIZE)))


def test_hyperparameters_are_not_read_as_clip_options():
    assert read_clip_options({"hyper_parameters": ClipOptions().model_dump(), "epoch": 1}) is None


def test_restoring_other_clip_options_is_reported(ped2, caplog):
    UCSDDataModule(clip_length=3).load_state_dict(UCSDDataModule().state_dict())
    assert "The checkpoint has clip_length=5, but the DataModule has 3" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("datamodule_class", [UCSDDataModule, AvenueDataModule, MEDDataModule])
def test_lightning_cli_parses_the_arguments(datamodule_class, monkeypatch):
    monkeypatch.setattr("sys.argv", ["train.py"])
    arguments = [
        "--data.data=datasets",
        "--data.image_size=[8,12]",
        "--data.channels=3",
        "--data.val_fraction=0.5",
        "--data.transform=torchvision.transforms.v2.RandomHorizontalFlip",
        "--seed_everything=false",
    ]
    data = LightningCLI(ValidatingModule, datamodule_class, run=False, args=arguments).datamodule
    assert data.clip_options == ClipOptions(image_size=(8, 12), channels=3, val_fraction=0.5)
    assert isinstance(data.transform, v2.RandomHorizontalFlip)


@pytest.mark.slow
def test_med_clips_default_to_a_small_size(med):
    data = MEDDataModule().with_options(ClipOptions())
    assert next(iter(data.test_dataloader())).frames.shape == (8, 5, 3, 72, 128)
    assert data.resolved_clip_options == ClipOptions(image_size=(72, 128), channels=3)


@pytest.mark.slow
def test_cached_med_clips_equal_converted_frames(med):
    data = MEDDataModule(image_size=(9, 11), channels=1)
    expected_clip = convert_frames(np.stack(list(data.test_videos[0].read())[:5]), (9, 11), 1)
    assert torch.equal(next(iter(data.test_dataloader())).frames[4], expected_clip)


@pytest.mark.slow
@pytest.mark.parametrize("split", ["train", "val"])
def test_med_clips_carry_the_label_of_their_last_frame(med, split):
    data = MEDDataModule(image_size=(4, 4), val_fraction=0.25, batch_size=1000)
    (batch,) = getattr(data, f"{split}_dataloader")()
    labels = [data.manifest.labels[video.name] for video in getattr(data, f"{split}_videos")]
    assert batch.labels.tolist() == [labels[video][frame] for video, frame in list_clip_keys([batch])]


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["held-out", "paper"])
def test_med_test_clips_carry_no_labels(med, protocol):
    data = MEDDataModule(image_size=(4, 4), protocol=protocol)
    assert {batch.labels for batch in data.test_dataloader()} == {None}


@pytest.mark.slow
def test_each_med_test_frame_has_a_clip(med):
    data = MEDDataModule(image_size=(4, 4))
    lengths = [data.manifest.lengths[video.name] for video in data.test_videos]
    expected_keys = [(video, frame) for video, length in enumerate(lengths) for frame in range(length)]
    assert list_clip_keys(data.test_dataloader()) == expected_keys


def test_med_validation_videos_are_inner_training_videos(med):
    data = MEDDataModule(val_fraction=0.25)
    names = [[video.name for video in videos] for videos in (data.train_videos, data.val_videos, data.test_videos)]
    assert names == [["003", "004", "006"], ["005"], ["001", "002"]]


def test_paper_splits_the_labeled_windows_8_to_1_to_1(med):
    data = MEDDataModule(protocol="paper", val_fraction=0.25, seed=3)
    is_train, is_val, is_test = (
        np.concatenate(list(labels)) != UNLABELED
        for labels in (
            (video.behaviors for video in data.train_videos),
            (video.behaviors for video in data.val_videos),
            select_test_labels(data.manifest.labels, "paper", seed=3).values(),
        )
    )
    is_labeled = np.concatenate(list(data.manifest.labels.values())) != UNLABELED
    assert is_val.sum() == pytest.approx(is_labeled.sum() / 10, abs=1)
    assert is_test.sum() == pytest.approx(is_labeled.sum() / 10, abs=1)
    np.testing.assert_array_equal(np.sum([is_train, is_val, is_test], axis=0), is_labeled)


@pytest.mark.parametrize(
    "options", [{"clip_length": True}, {"channels": True}, {"val_fraction": False}, {"image_size": [True, 8]}]
)
def test_a_boolean_is_not_accepted_as_a_number(options):
    with pytest.raises(InputError, match=f"invalid {next(iter(options))}="):
        UCSDDataModule(**options)
