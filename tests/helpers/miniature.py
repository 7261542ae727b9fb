"""Generated datasets of a few frames, in each real on-disk layout, and settings small enough for them."""

from pathlib import Path

import cv2
import numpy as np
import pytorch_lightning as pl
import torch
from PIL import Image
from scipy.io import savemat

from vadbench.benchmarks.training_callbacks import SeedEveryStep
from vadbench.datamodules.clip_options import ClipOptions
from vadbench.datamodules.datasets.avenue import Avenue
from vadbench.datamodules.datasets.synthetic_crowd import SyntheticCrowd
from vadbench.datamodules.datasets.ucsd import UCSD
from vadbench.lightning_modules.base import Method
from vadbench.lightning_modules.registry import METHODS, get_method_class

PED2 = UCSD("ped2", [9, 10], [12, 10, 8])
AVENUE = Avenue("9", "8 7")
SMALL_CROWD_DATASET = SyntheticCrowd(folds=3, seconds=16, fps=2.5)
ANOMALY_RANGES = {"Test001": [(2, 3), (7, 12)], "Test002": [(1, 4)], "Test003": [(1, 8)]}
TINY_SETTINGS = {
    "annealing-vrnn": {
        "height": 30,
        "crop": 24,
        "widths": [8, 8],
        "hidden": 4,
        "latent": 2,
        "steps": 6,
        "batch_size": 2,
    },
    "3dcnn-svm": {"height": 16, "widths": [4, 8], "steps": 4, "batch_size": 4},
    "causal-crowd": {"steps": 4, "batch_size": 8},
    "conv-ae": {"frame_count": 3, "widths": [4, 4, 4]},
    "future-frame-prediction": {"widths": [4, 4], "discriminator_widths": [4], "crop_size": 16, "crops_per_clip": 1},
    "mnad": {"widths": [4, 4], "item_count": 3, "crop_size": 16, "crops_per_clip": 1},
    "crowd-forest": {"trees": 5},
    "coding-length": {"atoms": 32, "nonzeros": 4, "warm_up_steps": 20},
    "lu-2013": {"region_rows": 2, "region_columns": 2, "components": 60, "vectors": 10, "smoothing_pseudocount": 1},
    "sparse-combination": {
        "min_foreground_ratio": 0.02,
        "block": 16,
        "max_steps": 4,
        "batch_size": 4,
        "components": 12,
        "vectors": 3,
    },
    "object-flow-pca": {
        "min_box_area": 16,
        "flow": "dis",
        "components": 2,
        "train_every": 1,
        "contrast_floor": 255,
        "appearance_weight": 1,
    },
    "sp-mlmegan": {
        "min_box_area": 16,
        "widths": [4, 4, 8],
        "slots": 10,
        "first_steps": 3,
        "second_steps": 3,
        "batch_size": 4,
        "calibration_cubes": 16,
        "train_every": 1,
    },
}
# For the plain modules, whose clips and training length are not settings.
TINY_CLIP_OPTIONS = ClipOptions(clip_length=6, image_size=(48, 72), batch_size=8)
PLAIN_MODULE_NAMES = [name for name in METHODS if not issubclass(get_method_class(name), Method)]


def build_method(name, **settings):
    torch.manual_seed(0)
    return get_method_class(name)(**TINY_SETTINGS.get(name, {}) | settings)


def create_trainer(**options):
    return pl.Trainer(accelerator="cpu", logger=False, enable_checkpointing=False, enable_progress_bar=False, **options)


def create_recipe_options(name, *callbacks):
    """Return Trainer arguments. A plain module gets the limit and the seeding that a `Method` has itself."""
    if name in PLAIN_MODULE_NAMES:
        return {"max_epochs": 1, "callbacks": [SeedEveryStep(0), *callbacks]}
    return {"callbacks": list(callbacks)}


def select_tiny_data(name, data):
    return data.with_options(TINY_CLIP_OPTIONS) if name in PLAIN_MODULE_NAMES else data


def list_method_names(task):
    return [name for name in METHODS if get_method_class(name).task == task]


def assert_resume_matches(name, uninterrupted_method, data):
    """Assert that training resumed from several checkpoints ends with the weights of `uninterrupted_method`."""
    checkpoint_callback = pl.callbacks.ModelCheckpoint(".", every_n_train_steps=1, save_top_k=-1)
    options = create_recipe_options(name, checkpoint_callback)
    pl.Trainer(accelerator="cpu", logger=False, **options).fit(build_method(name), datamodule=data)
    first_path, *later_paths = sorted(Path().glob("*.ckpt"))
    for path in (first_path, *later_paths[2::3]):
        resumed_method = build_method(name)
        trainer = create_trainer(**create_recipe_options(name))
        trainer.fit(resumed_method, datamodule=data, ckpt_path=path, weights_only=True)
        torch.testing.assert_close(resumed_method.state_dict(), uninterrupted_method.state_dict())


def get_frame_labels(name):
    labels = np.zeros(PED2.test[name], bool)
    for start, end in ANOMALY_RANGES.get(name, []):  # 1-based and inclusive
        labels[start - 1 : end] = True
    return labels


def generate_frames(name):
    """A block that moves over noise, and jumps in the anomalous frames."""
    length = (PED2.train | PED2.test)[name]
    frames = np.random.default_rng(list(name.encode())).integers(100, 106, (length, 32, 48), dtype=np.uint8)
    speeds = np.where(get_frame_labels(name), 7, 1) if name in ANOMALY_RANGES else np.ones(length)
    for frame, left in zip(frames, np.cumsum(speeds).astype(int) % 40, strict=True):
        frame[10:22, left : left + 8] = 20
    return frames


def write_image(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    options = {"compression": "packbits"} if path.suffix == ".tif" else {}
    Image.fromarray(image).save(path, **options)


def write_official_layout(data):
    root = data / "UCSD_Anomaly_Dataset.v1p2" / "UCSDped2"
    for name in PED2.train | PED2.test:
        for frame_number, frame in enumerate(generate_frames(name), 1):
            write_image(frame, root / name[:-3] / name / f"{frame_number:03d}.tif")
    for name, prefix in (("Test001", ""), ("Test002", "frame")):  # the third has no masks
        for frame_number, is_anomalous in enumerate(get_frame_labels(name), 1):
            write_image(
                np.full((32, 48), 255 * is_anomalous, np.uint8),
                root / "Test" / f"{name}_gt" / f"{prefix}{frame_number:03d}.bmp",
            )
    lines = [
        f"TestVideoFile{{end+1}}.gt_frame = [{', '.join(f'{start}:{end}' for start, end in ranges)}];"
        for ranges in ANOMALY_RANGES.values()
    ]
    (root / "Test" / "UCSDped2.m").write_text("\n".join(["TestVideoFile = {};", *lines]))
    (root / "Test" / "UCSDped2.m~").write_text("TestVideoFile{end+1}.gt_frame = [1:1];\n" * 3)
    for metadata_name in (
        "Test/.DS_Store",
        "Test/._UCSDped2.m",
        "Train/Train001/.DS_Store",
        "Train/Train001/._001.tif",
    ):
        (root / metadata_name).write_bytes(b"\x00\x05\x16\x07")
    return root


def write_cell_array(path, variable, arrays):
    cells = np.empty((1, len(arrays)), object)
    for index, array in enumerate(arrays):
        cells[0, index] = array
    path.parent.mkdir(parents=True, exist_ok=True)
    savemat(path, {variable: cells})


def write_repackaged_layout(data):
    root = data / "ped2"
    for name in PED2.train | PED2.test:
        directory = root / ("testing" if name in ANOMALY_RANGES else "training") / "frames" / name[-2:]
        for frame_number, frame in enumerate(generate_frames(name)):
            write_image(np.dstack([frame] * 3), directory / f"{frame_number:03d}.jpg")
    write_cell_array(root / "ped2.mat", "gt", [np.array(ranges).T for ranges in ANOMALY_RANGES.values()])
    return root


def write_avenue_video(path, length):
    """Red frames, with a white block that moves along the bottom."""
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"MJPG"), 25, (48, 32))
    for frame_index in range(length):
        frame = np.full((32, 48, 3), (0, 0, 200), np.uint8)
        frame[24:, 2 * frame_index : 2 * frame_index + 8] = 255
        writer.write(frame)
    writer.release()


def write_avenue(data):
    """The masks mark frames 2 and 3 of each test video, the intervals frames 2 to 4."""
    root = data / "Avenue Dataset"
    write_avenue_video(root / "training_videos" / "01.avi", 9)
    for name, length in AVENUE.test.items():
        write_avenue_video(root / "testing_videos" / f"{name}.avi", length)
        masks = [np.full((32, 48), frame in (2, 3), np.uint8) for frame in range(length)]
        write_cell_array(
            data / "ground_truth_demo" / "testing_label_mask" / f"{int(name)}_label.mat", "volLabel", masks
        )
    write_cell_array(root / "avenue.mat", "gt", [np.array([[3], [5]])] * 2)
    return root
