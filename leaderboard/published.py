"""Values that the tables cite instead of measuring: published results, and descriptions of dataset copies."""

import csv
from functools import cache
from importlib import resources

from vadbench.errors import InputError
from vadbench.leaderboard.records import DatasetMetadata


@cache
def _read_csv_resource(file_name: str) -> list[dict[str, str]]:
    content = resources.files("vadbench.leaderboard").joinpath(file_name).read_text(encoding="utf-8")
    return list(csv.DictReader(content.splitlines()))


def find_published_results(dataset_name: str) -> list[dict[str, str]]:
    """Return the lines of published.csv for a complete dataset."""
    return [result for result in _read_csv_resource("published.csv") if result["dataset"] == dataset_name]


def find_published_auc(row: str, dataset: DatasetMetadata) -> str | None:
    """Return the AUC in percent that the paper of the row named `row` reports, with the paper's precision."""
    result = None if dataset.partial else find_row_result(row, dataset.name)
    return result["value"] if result else None


def find_row_result(row: str, dataset_name: str) -> dict[str, str] | None:
    """Return the line of published.csv with a value for the row named `row`."""
    return _find_result("row", row, dataset_name)


def find_method_result(method: str, dataset_name: str) -> dict[str, str] | None:
    """Return the line of published.csv with a value for the method that is cited as `method`."""
    return _find_result("method", method, dataset_name)


def _find_result(column: str, value: str, dataset_name: str) -> dict[str, str] | None:
    results = (result for result in _read_csv_resource("published.csv") if result["value"])
    return next((result for result in results if (result[column], result["dataset"]) == (value, dataset_name)), None)


def find_compared_methods(paper: str) -> list[dict[str, str]]:
    """Return the lines of comparisons.csv for `paper`, the first of which is its own method.

    Raises:
        InputError: If there is none.
    """
    lines = _read_csv_resource("comparisons.csv")
    if methods := [line for line in lines if line["paper"] == paper]:
        return methods
    raise InputError(f"unknown paper {paper!r}; choose from {', '.join(sorted({line['paper'] for line in lines}))}")


def describe_dataset_copy(dataset: DatasetMetadata) -> str:
    """Return the layout of `dataset`, and its description in copies.csv if its pixel digest is listed there."""
    if dataset.layout == "generated":
        return "generated data; the results do not predict accuracy on real video"
    descriptions = [
        copy["description"] for copy in _read_csv_resource("copies.csv") if copy["pixel_digest"] == dataset.pixel_digest
    ]
    return ", ".join([f"{dataset.layout} layout", *descriptions])
