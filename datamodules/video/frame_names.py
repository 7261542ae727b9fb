"""What the file names of an image sequence say: which files belong to it, their order, and its gaps in time."""

import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

INTEGER_PATTERN = re.compile(r"([0-9]+)")
DECIMAL_PATTERN = re.compile(r"((?<![0-9.])[0-9]+\.[0-9]+(?!\.?[0-9])|[0-9]+)")  # not the parts of 12.30.05
CAMERA_PATTERN = re.compile(r"(?:cam|camera|ch|channel|view)[-_ ]?[0-9]{1,2}(?=[-_ ][^0-9]*[0-9])")
MIN_SERIES_RATIO = 0.25  # of the largest series' length; a shorter series is stray files
MIN_GAP_STEP_RATIO = 1.75  # of the median step between numbers
MIN_REGULAR_STEP_FRACTION = 0.7  # below this, the numbers are identifiers that say nothing about time
UNITS_PER_SECOND = 1, 1000, 1_000_000  # in a name that ends in the time of day
MAX_CLOCK_STEP_SECONDS = 10

Number = int | Decimal


def sort_naturally(paths: Iterable[Path]) -> list[Path]:
    """Sort by stem, with numbers compared by value: 9 precedes 10, and 0.12 precedes 0.2."""
    paths = sorted(paths)
    pattern = _select_number_pattern(paths)

    def create_sort_key(path: Path) -> list[str | Number]:
        parts = pattern.split(path.stem.lower())
        return [_parse_number(part) if index % 2 else part for index, part in enumerate(parts)]

    return sorted(paths, key=create_sort_key)


def split_into_series(paths: Sequence[Path]) -> list[list[Path]]:
    """Group the images of one directory into sorted series, longest first, without stray files.

    A series has one name pattern, such as `0001.jpg` or `0001_mask.png`. Patterns with the same prefix that share no
    number form one series. So do all `paths` if their names have no prevailing pattern.
    """
    groups: dict[tuple[str, ...], list[Path]] = defaultdict(list)
    for path in paths:
        stem = path.stem.lower()
        prefix, *remaining_text = DECIMAL_PATTERN.split(stem)[::2]
        camera = " ".join(CAMERA_PATTERN.findall(stem))
        groups[prefix + camera, *remaining_text, path.suffix.lower()].append(path)
    (main_key, main_series), *other_groups = sorted(groups.items(), key=lambda group: (-len(group[1]), group[0]))
    main_numbers = _collect_numbers(main_series)
    min_length = max(2, MIN_SERIES_RATIO * len(main_series))
    series = [main_series]
    for key, group in other_groups:
        numbers = _collect_numbers(group)
        if key[0] == main_key[0] and len(key) == len(main_key) and main_numbers.isdisjoint(numbers):
            main_series += group
            main_numbers |= numbers
        elif len(group) >= min_length:
            series.append(group)
    if len(main_series) < 2 or 2 * sum(map(len, series)) < len(paths):
        series = [list(paths)]
    return [sort_naturally(group) for group in series]


def compute_frame_offsets(paths: Sequence[Path]) -> list[int]:
    """Return each frame's distance from the first in frame intervals.

    The interval is the median step between the numbers in the sorted names, so 0, 5, 10, 25 gives 0, 1, 2, 5.
    """
    pattern = _select_number_pattern(paths)
    columns = zip(*(pattern.findall(path.stem) for path in paths), strict=False)
    numbers = [_parse_number(text) for text in next((column for column in columns if len(set(column)) > 1), ())]
    steps = [float(number - previous_number) for previous_number, number in pairwise(numbers)]
    if not steps or min(steps) <= 0:
        return list(range(len(paths)))
    median_step = statistics.median_low(steps)
    is_gap = [step >= MIN_GAP_STEP_RATIO * median_step for step in steps]
    if 1 - statistics.fmean(is_gap) < MIN_REGULAR_STEP_FRACTION:
        return list(range(len(paths)))
    offsets = [0]
    for index, step in enumerate(steps):
        if is_gap[index] and not _is_new_minute(numbers[index], numbers[index + 1], median_step):
            offsets.append(offsets[-1] + round(step / median_step))
        else:
            offsets.append(offsets[-1] + 1)
    return offsets


def _is_new_minute(previous_number: Number, number: Number, median_step: float) -> bool:
    """Return True if the numbers read as consecutive times of day, such as 120059 and 120100."""
    for unit_count in UNITS_PER_SECOND:
        if median_step > MAX_CLOCK_STEP_SECONDS * unit_count:
            continue
        previous_minute, previous_units = divmod(previous_number, 100 * unit_count)
        minute, units = divmod(number, 100 * unit_count)
        remaining_units = 60 * unit_count - previous_units
        if minute != previous_minute and remaining_units > 0 and remaining_units + units < 2 * median_step:
            return True
    return False


def _select_number_pattern(paths: Sequence[Path]) -> re.Pattern[str]:
    """A dot separates two counters if a part after it has a trailing zero (1.9, 1.10), which no float's repr has."""
    decimals = (text for path in paths for text in DECIMAL_PATTERN.findall(path.stem) if "." in text)
    fractions = {text.partition(".")[2] for text in decimals}
    has_fixed_width = len(set(map(len, fractions))) == 1
    has_trailing_zero = any(len(fraction) > 1 and fraction.endswith("0") for fraction in fractions)
    return INTEGER_PATTERN if has_trailing_zero and not has_fixed_width else DECIMAL_PATTERN


def _parse_number(text: str) -> Number:
    return Decimal(text) if "." in text else int(text)


def _collect_numbers(paths: Sequence[Path]) -> set[tuple[int, ...]]:
    return {tuple(map(int, INTEGER_PATTERN.findall(path.stem))) for path in paths}
