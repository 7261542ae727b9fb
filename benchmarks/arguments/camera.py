"""The options of the commands that process a user's own videos: `fit`, `score` and `features`."""

import argparse
from argparse import ArgumentParser
from pathlib import Path

from vadbench.benchmarks.arguments.common import (
    REPEATABLE,
    Subparsers,
    add_camera_method_option,
    add_command,
    add_flag,
    add_path_option,
)


def add_camera_commands(subparsers: Subparsers) -> None:
    _add_fit_command(subparsers)
    _add_score_command(subparsers)
    _add_features_command(subparsers)


def _add_fit_command(subparsers: Subparsers) -> None:
    parser = add_command(subparsers, "fit", "fit:run_fit", "fit a model and its alarm threshold to normal video")
    parser.add_argument(
        "video_sources", nargs="+", metavar="VIDEO", help="video files, directories of videos, or frame directories"
    )
    add_path_option(
        parser,
        "--out",
        "checkpoint_path",
        "MODEL.ckpt",
        "output model; a calibration report is written beside it",
        required=True,
    )
    add_camera_method_option(parser)
    add_camera_overrides_option(parser)
    parser.add_argument(
        "--ignore",
        **REPEATABLE,
        dest="ignore_regions",
        metavar="MASK",
        help="region to ignore: a mask image that is white there, or a rectangle LEFT,TOP,RIGHT,BOTTOM",
    )
    # These are the fields of `AlarmOptions`, which supplies the defaults.
    for flag, metavar, help_text in (
        ("--false-alarms", "N", "maximum number of false alarms per hour (default: 1)"),
        ("--min-duration", "SECONDS", "minimum time above the threshold for an event (default: 0.3)"),
        ("--merge-seconds", "SECONDS", "merge events that are separated by less than this (default: 2)"),
    ):
        parser.add_argument(flag, type=float, default=argparse.SUPPRESS, metavar=metavar, help=help_text)
    _add_fps_option(parser)


def _add_score_command(subparsers: Subparsers) -> None:
    parser = add_command(
        subparsers, "score", "score:run_score", "detect anomalous events in video, or classify crowd behaviour"
    )
    parser.add_argument(
        "checkpoint_path", type=Path, metavar="MODEL.ckpt", help="model written by fit, bench or a Trainer"
    )
    parser.add_argument(
        "video_sources",
        nargs="+",
        metavar="VIDEO",
        help="video files, directories of videos or frame directories; or one camera index or stream URL",
    )
    add_path_option(parser, "--out", "output_directory", "DIR", "output directory of the results", required=True)
    add_path_option(parser, "--labels", "labels_path", "FILE.csv", "anomalous intervals to compute metrics against")
    parser.add_argument("--threshold", type=float, metavar="SCORE", help="alarm threshold (default: the model's)")
    add_flag(parser, "--overlay", "use_overlay", "also write a copy of each video with the alarms drawn on it")
    parser.add_argument(
        "--seconds", type=float, dest="max_seconds", metavar="N", help="stop a live source after this many seconds"
    )
    parser.add_argument(
        "--method", dest="method_name", metavar="module:Class", help="the model's class, if it is not built in"
    )
    _add_fps_option(parser)
    _add_person_boxes_option(parser)


def _add_features_command(subparsers: Subparsers) -> None:
    parser = add_command(subparsers, "features", "features:run_features", "export the crowd features of videos as CSV")
    parser.add_argument(
        "video_paths",
        nargs="+",
        type=Path,
        metavar="VIDEO",
        help="video files, directories of videos, or frame directories",
    )
    add_path_option(parser, "--out", "output_path", "FILE.csv", "output file", required=True)
    add_path_option(
        parser,
        "--model",
        "checkpoint_path",
        "MODEL.ckpt",
        "also export the emotion that this causal-crowd model predicts",
    )
    _add_fps_option(parser)
    _add_person_boxes_option(parser)


def add_camera_overrides_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        **REPEATABLE,
        dest="overrides",
        metavar="NAME=VALUE",
        help="override a hyperparameter of the method, or a data.NAME or trainer.NAME option",
    )


def _add_fps_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--fps", type=float, metavar="N", help="frame rate of frame directories; overrides the timestamps of videos"
    )


def _add_person_boxes_option(parser: ArgumentParser) -> None:
    add_path_option(
        parser, "--boxes", "boxes_directory", "DIR", "directory of MOTChallenge files that replace the person detector"
    )
