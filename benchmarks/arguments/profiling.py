"""The options of `speed` and the `check-*` commands."""

from argparse import ArgumentParser

from vadbench.benchmarks.arguments.camera import add_camera_overrides_option
from vadbench.benchmarks.arguments.common import (
    Subparsers,
    add_camera_method_option,
    add_command,
    add_data_option,
    add_flag,
    add_json_option,
    add_methods_option,
    add_path_option,
    add_suite_option,
    add_suite_run_options,
)


def add_profiling_commands(subparsers: Subparsers) -> None:
    _add_speed_command(subparsers)
    _add_check_people_command(subparsers)
    _add_check_size_command(subparsers)
    _add_check_alarms_command(subparsers)


def _add_speed_command(subparsers: Subparsers) -> None:
    parser = add_command(
        subparsers, "speed", "speed:run_speed", "time each method in the optimized and the reference execution mode"
    )
    add_suite_run_options(parser)
    modes = parser.add_mutually_exclusive_group()
    add_flag(modes, "--footage", "use_generated_videos", "instead, time the methods on generated videos up to 1080p")
    add_flag(modes, "--commands", "should_time_commands", "instead, time the commands on small and large inputs")
    add_flag(modes, "--loader", "should_time_loader", "instead, measure the clip loader's speed and memory on Ped2")
    add_json_option(parser)


def _add_check_people_command(subparsers: Subparsers) -> None:
    parser = add_command(
        subparsers,
        "check-people",
        "check_people:run_check_people",
        "evaluate person tracking, speed estimates and group detection",
    )
    for flag, dest, metavar, help_text in (
        ("--tracks", "tracking_directories", "DIR", "MOTChallenge sequences, each with det.txt and gt.txt"),
        ("--speeds", "speed_video_paths", "VIDEO", "videos, each with its boxes in a .txt file of the same name"),
        ("--groups", "group_directories", "DIR", "ETH or UCY sequences, each with obsmat.txt and groups.txt"),
    ):
        add_path_option(parser, flag, dest, metavar, help_text, nargs="+", default=[])
    parser.add_argument(
        "--fps", type=float, default=25, metavar="N", help="frame rate of the --tracks sequences (default: 25)"
    )
    _add_output_file_option(parser)


def _add_check_size_command(subparsers: Subparsers) -> None:
    parser = add_command(
        subparsers,
        "check-size",
        "check_size:run_check_size",
        "measure time, peak memory and cache size on generated videos of a large dataset's size",
    )
    parser.add_argument(
        "--dataset",
        dest="dataset_name",
        choices=("avenue", "shanghaitech"),
        default="avenue",
        help="the dataset whose layout and size are generated (default: avenue)",
    )
    parser.add_argument(
        "--fraction", type=float, default=1.0, metavar="F", help="the fraction of its videos to generate (default: 1)"
    )
    add_suite_option(parser, "cpu")
    add_methods_option(parser)
    _add_output_file_option(parser)


def _add_check_alarms_command(subparsers: Subparsers) -> None:
    parser = add_command(
        subparsers,
        "check-alarms",
        "check_alarms:run_check_alarms",
        "count the detected events and false alarms of fit and score on datasets",
    )
    parser.add_argument("dataset_names", nargs="+", metavar="DATASET", help="dataset names or labelled directories")
    add_camera_method_option(parser)
    add_camera_overrides_option(parser)
    add_data_option(parser)
    _add_output_file_option(parser)


def _add_output_file_option(parser: ArgumentParser) -> None:
    add_path_option(parser, "--out", "output_path", "FILE.json", "also write the results to this file")
