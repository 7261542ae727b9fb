"""The legends of the leaderboard, and the notes below each table."""

from collections import defaultdict
from collections.abc import Mapping

import pandas as pd

from vadbench.leaderboard.published import describe_dataset_copy
from vadbench.leaderboard.reports.dataframe import IMPORTED_MARK
from vadbench.leaderboard.reports.rankings import BUILT_IN_SUITES
from vadbench.leaderboard.reports.sweeps import format_sweep_notes

TASK_LEGENDS = {
    "anomaly": (
        "Metrics are in percent, as mean ± standard deviation over seeds. AUC, Held-out AUC, Macro AUC, AP and EER use "
        "the `standard` protocol; a heading with a protocol's name is the AUC under that protocol. Held-out AUC is "
        "computed on the even-numbered test videos of ucsd-ped1, the only dataset with a held-out subset. Published is "
        "the paper's AUC under its own protocol. Frames/s is measured from video files to scores."
    ),
    "classification": (
        "Metrics are computed from each run's pooled confusion matrix, as mean ± standard deviation over seeds. "
        "Held-out is the primary protocol: five-fold cross-validation by video, with no annotation as an input. "
        "`paper` splits overlapping windows at random and allows annotated emotions as an input; a row may have "
        "different settings under it. Accuracy and class accuracy, which is the mean over the classes, are in percent. "
        "Frames/s is measured from video files to classes, and excludes the detector if boxes were imported."
    ),
}
INTERVAL_LEGEND = (
    "The 95% intervals are bootstrap intervals over the test videos. Δ to best is the best row's AUC or held-out Kappa "
    "minus this row's, with its paired 95% interval; ≈ marks an interval that contains 0, so the difference is not "
    "significant."
)
COMPARISON_LEGEND = (
    "Difference is the first metric minus the second, with its paired 95% bootstrap interval over the test videos; "
    "≈ marks an interval that contains 0."
)
GAP_LEGEND = (
    "All protocols is the range of the same runs' AUC over every protocol, with the protocol of the maximum. It "
    "is an explanation of how much post-processing can change, and not a reproduction: choosing the maximum uses the "
    "test labels."
)
FURTHER_METRIC_NOTES = {
    "padded_macro_auc": "Padded macro AUC adds a normal and an anomalous frame to each video, so every video counts",
    "video_mean_auc": "Video-mean AUC gives each frame its video's mean score, so it only ranks the videos",
    "parameter_count": "Parameters exclude the detector, and buffers such as fitted dictionaries and statistics",
    "flops_per_frame": "FLOPs count only PyTorch's matrix products and convolutions, and exclude the detector",
}
LOCALIZATION_NOTES = (
    "Computed from raw scores, on the test videos that have masks",
    "Constant map is a control: the pixel AUC of a map that assigns the frame's score to every pixel",
)


def format_anomaly_notes(rows: pd.DataFrame) -> list[str]:
    """Describe the test set and the provenance of the rows of one AUC table."""
    frame_counts = rows["records"].iloc[0][0].dataset.test_videos
    label_set = rows["label_set"].iloc[0]
    test_set = f"{len(frame_counts)} test videos, {sum(frame_counts.values()):,} frames, labels from {label_set}"
    return [test_set, *_format_provenance_notes(rows)]


def format_classification_notes(rows: pd.DataFrame) -> list[str]:
    """Describe the videos and the provenance of the rows of one Kappa table."""
    first_record = rows["records"].iloc[0][0]
    frame_counts = first_record.dataset.test_videos
    frame_rates = " and ".join(map(str, first_record.frame_rates))
    notes = [f"{len(frame_counts)} videos, {sum(frame_counts.values()):,} frames at {frame_rates} frames/s"]
    if labels := sorted(set(rows["label"][rows["boxes_digest"] != ""])):
        notes.append(f"With imported boxes: {', '.join(labels)}")
    return [*notes, *_format_provenance_notes(rows)]


def format_not_run_note(suite: str, dataset: str) -> str:
    """Return the command that produces the results of `suite` on the complete `dataset`."""
    suite_argument = suite if suite in BUILT_IN_SUITES else "SUITE"
    command = f"vadbench bench --suite {suite_argument} --datasets {dataset} --out DIR"
    return (
        f"For results on {dataset}, obtain the complete dataset and run `{command}`, where "
        "DIR contains these records (`leaderboard/results` for the committed ones)"
    )


def _format_provenance_notes(rows: pd.DataFrame) -> list[str]:
    dataset_copies = {}
    machines: dict[str, set[str]] = defaultdict(set)
    for label, records in zip(rows["label"].tolist(), rows["records"].tolist(), strict=True):
        if environments := [record.environment for record in records if record.environment]:
            dataset = records[0].dataset
            dataset_copies[label] = f"{describe_dataset_copy(dataset)} (pixel digest {dataset.pixel_digest})"
            machines[label].update(f"{environment.hardware}, {environment.precision}" for environment in environments)
    notes = []
    if dataset_copies:
        hardware = {label: " and ".join(sorted(descriptions)) for label, descriptions in machines.items()}
        notes.append(f"Dataset copy: {_format_values_by_label(dataset_copies)}")
        notes.append(f"Hardware: {_format_values_by_label(hardware)}")
    if rows["is_external"].any():
        notes.append("Outside entries are submitted score files, which vadbench graded but did not produce")
    if (rows["checkpoint_digest"] != "").any():
        notes.append(
            f"A row marked {IMPORTED_MARK} is a checkpoint that vadbench scored but did not train, so its training "
            "videos are unverified"
        )
    return [*notes, *format_sweep_notes(rows)]


def _format_values_by_label(values_by_label: Mapping[str, str]) -> str:
    """Return the value that all rows have, or else each distinct value after the labels of its rows."""
    labels_by_value = defaultdict(list)
    for label, value in values_by_label.items():
        labels_by_value[value].append(label)
    if len(labels_by_value) == 1:
        return next(iter(labels_by_value))
    return "; ".join(f"{', '.join(labels)}: {value}" for value, labels in labels_by_value.items())
