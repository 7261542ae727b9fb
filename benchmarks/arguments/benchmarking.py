"""The options of the commands that run benchmarks, manage their datasets and report their results."""

from argparse import ArgumentParser
from pathlib import Path

from vadbench.benchmarks.arguments.common import (
    REPEATABLE,
    Subparsers,
    add_allow_partial_option,
    add_command,
    add_data_option,
    add_datasets_option,
    add_flag,
    add_json_option,
    add_methods_option,
    add_path_option,
    add_suite_option,
    add_suite_run_options,
)

DEFAULT_BASELINE_DIRECTORY = Path("leaderboard/results/baselines")
DATASET_HELP = "dataset name, such as ucsd-ped1, ucsd-ped2, avenue, shanghaitech, med, synthetic or synthetic-crowd"


def add_benchmarking_commands(subparsers: Subparsers) -> None:
    _add_bench_command(subparsers)
    _add_leaderboard_command(subparsers)
    _add_compare_command(subparsers)
    _add_plot_command(subparsers)
    _add_inspect_command(subparsers)
    _add_grade_command(subparsers)
    _add_regression_command(subparsers)
    _add_data_commands(subparsers)


def _add_bench_command(subparsers: Subparsers) -> None:
    parser = add_command(subparsers, "bench", "bench:run_bench", "train and evaluate a suite, and print its tables")
    add_suite_run_options(parser)
    parser.add_argument(
        "--sweep",
        **REPEATABLE,
        dest="sweeps",
        metavar="[ROW.]NAME=A,B",
        help="run every combination of these values, each as its own row, and plot the metric against them",
    )
    _add_label_set_option(parser)
    add_path_option(
        parser, "--checkpoint", "checkpoint_path", "FILE", "evaluate this model, trained elsewhere, instead of training"
    )
    _add_reference_option(parser)
    parser.add_argument("--seeds", nargs="+", type=int, metavar="N", help="random seeds (default: the suite's seeds)")
    add_flag(parser, "--force", "force", "retrain finished runs, and move the previous ones to OUT/superseded")
    parser.add_argument(
        "--wandb",
        choices=["online", "offline"],
        dest="wandb_mode",
        help="also log the runs, with sample frames, to Weights & Biases",
    )
    parser.add_argument(
        "--ddp",
        type=int,
        default=1,
        dest="ddp_process_count",
        metavar="N",
        help="number of DDP processes for each run, with one GPU each (default: 1)",
    )
    parser.add_argument("--cluster", choices=["slurm", "local"], help="submit each run as a job through submitit")
    parser.add_argument(
        "--cluster-set",
        **REPEATABLE,
        dest="cluster_options",
        metavar="NAME=VALUE",
        help="set a parameter of the submitit executor",
    )


def _add_leaderboard_command(subparsers: Subparsers) -> None:
    parser = add_command(subparsers, "leaderboard", "leaderboard:run_leaderboard", "build the tables from run records")
    _add_runs_option(parser)
    _add_reference_option(parser)
    add_data_option(parser)
    add_flag(parser, "--check", "is_check", "write nothing, and fail if the stored tables differ from the records")
    add_flag(parser, "--recompute", "should_recompute", "verify each record's metrics against its stored scores")
    add_flag(parser, "--update", "should_update", "like --recompute, and add the metrics that older records lack")
    add_path_option(
        parser,
        "--pages",
        "page_paths",
        "FILE",
        "Markdown files whose generated blocks are filled",
        nargs="+",
        default=[],
    )
    add_flag(parser, "--latex", "use_latex", "print one LaTeX table for a paper, and write nothing")
    for flag, dest, description in (
        ("--rows", "row_patterns", "row names or globs, in order (default: all rows but the variants)"),
        ("--datasets", "datasets", "datasets, in order (default: those with runs)"),
        ("--metrics", "metrics", "metrics, such as auc, eer or frames_per_second (default: auc or kappa)"),
        ("--suites", "suites", "suites (default: the one with the most runs that has the rows)"),
    ):
        parser.add_argument(flag, nargs="+", default=[], dest=dest, metavar="NAME", help=f"with --latex: {description}")
    parser.add_argument("--protocol", metavar="NAME", help="with --latex: the protocol (default: standard or held-out)")
    parser.add_argument("--label", metavar="KEY", help="with --latex: the table's label (default: tab:results)")


def _add_compare_command(subparsers: Subparsers) -> None:
    parser = add_command(
        subparsers, "compare", "compare:run_compare", "test whether two leaderboard rows differ significantly"
    )
    parser.add_argument("first_name", metavar="ROW", help="name of the first row")
    parser.add_argument("second_name", metavar="OTHER", help="name of the second row")
    _add_runs_option(parser)
    _add_reference_option(parser)


def _add_plot_command(subparsers: Subparsers) -> None:
    parser = add_command(
        subparsers,
        "plot",
        "plot:run_plot",
        "plot a run's score curves, a classifier's confusion matrix, or training curves",
    )
    parser.add_argument(
        "run_directories", type=Path, nargs="+", metavar="RUN", help="run directories, which contain record.json"
    )
    parser.add_argument(
        "--metrics",
        **REPEATABLE,
        dest="metric_names",
        metavar="NAME",
        help="plot these logged values over the training instead, with all runs in one image",
    )
    add_path_option(
        parser, "--out", "output_directory", "DIR", "output directory (default: plots)", default=Path("plots")
    )
    add_data_option(parser)


def _add_inspect_command(subparsers: Subparsers) -> None:
    parser = add_command(
        subparsers, "inspect", "inspect:run_inspect", "write an HTML page of a run's errors, or of how two runs differ"
    )
    parser.add_argument("run_directory", type=Path, metavar="RUN", help="run directory, which contains record.json")
    parser.add_argument(
        "other_run_directory", type=Path, nargs="?", metavar="RUN2", help="run on the same test videos to compare with"
    )
    parser.add_argument(
        "--video",
        action="append",
        default=[],
        dest="video_names",
        metavar="NAME",
        help="show only this test video; repeat it for several",
    )
    add_path_option(
        parser, "--out", "output_directory", "DIR", "output directory (default: plots)", default=Path("plots")
    )
    parser.add_argument(
        "--method",
        action="append",
        default=[],
        dest="method_names",
        metavar="NAME",
        help="module:Class path of a run's own class, to import it for the heat maps; repeat it for RUN2",
    )
    add_data_option(parser)
    add_path_option(
        parser, "--boxes", "boxes_directory", "DIR", "directory of MOTChallenge files, for a run that imported boxes"
    )


def _add_grade_command(subparsers: Subparsers) -> None:
    parser = add_command(subparsers, "grade", "grade:run_grade", "evaluate a score file from any method")
    parser.add_argument(
        "scores_path",
        type=Path,
        metavar="SCORES",
        help="CSV with the columns video,frame,score; .npy, .npz, .mat or .json; or a directory with a file per video",
    )
    parser.add_argument("--dataset", required=True, dest="dataset_name", metavar="NAME", help=DATASET_HELP)
    parser.add_argument("--key", metavar="NAME", help="key, variable or column of the scores, if there are several")
    parser.add_argument(
        "--skip-first",
        type=int,
        default=0,
        dest="skipped_frame_count",
        metavar="N",
        help="the first N frames of each video have no score, and get a copy of its first score",
    )
    add_flag(parser, "--higher-is-normal", "is_higher_normal", "negate the scores, as a PSNR requires")
    parser.add_argument(
        "--protocol",
        type=str.lower,
        metavar="NAME",
        help="one of standard (default), raw, per-video, median-17, per-video-smoothed or gaussian-10; "
        "for crowds, held-out (default) or paper",
    )
    parser.add_argument(
        "--seed", type=int, default=0, metavar="N", help="seed of the paper protocol's random split (default: 0)"
    )
    add_path_option(parser, "--regions", "regions_path", "FILE.csv", "scored boxes, to compute RBDC and TBDC")
    parser.add_argument(
        "--enter", dest="entry_name", metavar="NAME", help="add the file to the leaderboard as an outside entry"
    )
    _add_runs_option(parser)
    add_data_option(parser)
    _add_label_set_option(parser)
    add_allow_partial_option(parser)
    add_json_option(parser)


def _add_regression_command(subparsers: Subparsers) -> None:
    parser = add_command(
        subparsers,
        "regression",
        "regression:run_regression",
        "retrain a suite, and fail if a metric differs from its baseline",
    )
    add_suite_option(parser, "ci")
    add_methods_option(parser)
    add_datasets_option(parser)
    add_data_option(parser)
    add_path_option(
        parser,
        "--baselines",
        "baseline_directory",
        "DIR",
        f"directory of the baseline files (default: {DEFAULT_BASELINE_DIRECTORY.as_posix()})",
        default=DEFAULT_BASELINE_DIRECTORY,
    )
    add_flag(parser, "--accept", "should_accept", "train three seeds, and store their metrics as the new baselines")


def _add_data_commands(subparsers: Subparsers) -> None:
    actions = subparsers.add_parser("data", help="download or verify a dataset").add_subparsers(
        required=True, metavar="ACTION"
    )
    download_parser = add_command(actions, "download", "data:run_download", "download, verify and extract a dataset")
    verify_parser = add_command(
        actions, "verify", "data:run_verify", "decode a dataset, and report its contents and missing files"
    )
    for parser in (download_parser, verify_parser):
        parser.add_argument("dataset_name", metavar="DATASET", help=DATASET_HELP)
        add_data_option(parser)
    download_parser.add_argument(
        "--mirror", dest="mirror_url", metavar="URL", help="alternative server that has the same archives"
    )
    _add_label_set_option(verify_parser)
    add_allow_partial_option(verify_parser)


def _add_runs_option(parser: ArgumentParser) -> None:
    add_path_option(
        parser,
        "--runs",
        "runs_directory",
        "DIR",
        "directory of the runs (default: leaderboard/results in a checkout, else runs)",
    )


def _add_reference_option(parser: ArgumentParser) -> None:
    add_path_option(
        parser,
        "--reference",
        "reference_directory",
        "DIR",
        "also rank the runs of this directory, such as leaderboard/results/cpu, in the tables of the same datasets",
    )


def _add_label_set_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--labels",
        type=str.lower,
        choices=["masks", "intervals"],
        dest="label_set",
        help="source of Avenue's frame labels (default: masks)",
    )
