"""The forms in which other methods release their frame scores."""

import json
import pickle
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

from vadbench.errors import InputError
from vadbench.leaderboard.evaluation.prediction_files.released_scores import ScoreFormat, read_released_scores
from vadbench.leaderboard.evaluation.prediction_files.scores import write_csv, write_scores

FRAME_COUNTS = {f"Test{number:03d}": 6 for number in range(1, 13)}  # equal lengths cannot reveal a wrong order
SCORES = {video: np.arange(6) / 4 + 10 * index for index, video in enumerate(FRAME_COUNTS)}


def write_file(path, content):
    """Write `content` in the format of the suffix of `path`, and return `path`."""
    path = Path(path)
    path.parent.mkdir(exist_ok=True)
    writers = {
        ".npy": lambda: np.save(path, content),
        ".npz": lambda: np.savez_compressed(path, **content),
        ".mat": lambda: savemat(path, content, do_compression=True),
        ".json": lambda: path.write_text(json.dumps(content, default=lambda array: array.tolist())),
        ".txt": lambda: np.savetxt(path, content),
        ".csv": lambda: write_csv(path, ["frame", "score"], enumerate(content.tolist())),
        ".pt": lambda: torch.save({video: torch.tensor(values) for video, values in content.items()}, path),
    }
    writers.get(path.suffix, lambda: path.write_bytes(pickle.dumps(content)))()
    return path


def write_directory(directory, scores, name_format, variable=None):
    for number, (video, values) in enumerate(scores.items(), 1):
        write_file(
            directory / name_format.format(video=video, number=number), {variable: values} if variable else values
        )
    return directory


def write_table(path, scores, first_frame=0):
    rows = [(video, *row) for video, values in scores.items() for row in enumerate(values.tolist(), first_frame)]
    write_csv(path, ["video", "frame", "score"], rows)
    return path


def create_cells(arrays):
    return np.fromiter(arrays, object)


def rename_videos(scores, name_format, first_number=1):
    """Return the scores under numbered names, in reverse order."""
    return dict(
        reversed([(name_format.format(number), values) for number, values in enumerate(scores.values(), first_number)])
    )


def concatenate_scores(scores):
    return np.concatenate(list(scores.values()))


def read_lists(path, frame_counts=FRAME_COUNTS, **options):
    return convert_to_lists(read_released_scores(Path(path), frame_counts, ScoreFormat(**options)))


def convert_to_lists(scores):
    return {video: values.tolist() for video, values in scores.items()}


# Each takes a path without a suffix and the scores by video, and returns the written path.
WRITERS = {
    "npy": lambda stem, scores: write_file(f"{stem}.npy", concatenate_scores(scores)),
    "npy column": lambda stem, scores: write_file(f"{stem}.npy", concatenate_scores(scores)[:, None]),
    "npz concatenated": lambda stem, scores: write_file(f"{stem}.npz", {"arr_0": concatenate_scores(scores)}),
    "npz names": lambda stem, scores: write_file(f"{stem}.npz", scores),
    "npz positional": lambda stem, scores: write_file(f"{stem}.npz", rename_videos(scores, "arr_{}", 0)),
    "npz from 1": lambda stem, scores: write_file(f"{stem}.npz", rename_videos(scores, "{:02d}")),
    "npz from 0": lambda stem, scores: write_file(f"{stem}.npz", rename_videos(scores, "{}", 0)),
    "mat row": lambda stem, scores: write_file(f"{stem}.mat", {"psnr": concatenate_scores(scores), "fps": 10}),
    "mat cells": lambda stem, scores: write_file(f"{stem}.mat", {"psnr": create_cells(scores.values())}),
    "mat column cells": lambda stem, scores: write_file(
        f"{stem}.mat", {"psnr": create_cells(values[:, None] for values in scores.values())[:, None]}
    ),
    "mat struct": lambda stem, scores: write_file(f"{stem}.mat", {"result": scores}),
    "mat cells and names": lambda stem, scores: write_file(
        f"{stem}.mat", {"psnr": create_cells(reversed(scores.values())), "names": create_cells(reversed(scores))}
    ),
    "json names": lambda stem, scores: write_file(f"{stem}.json", rename_videos(scores, "video_{}.avi")),
    "json lists": lambda stem, scores: write_file(f"{stem}.json", {"dataset": "ped2", "psnr": list(scores.values())}),
    "json column": lambda stem, scores: write_file(f"{stem}.json", concatenate_scores(scores)[:, None]),
    "json records": lambda stem, scores: write_file(
        f"{stem}.json", [{"video": video, "psnr": scores[video]} for video in reversed(scores)]
    ),
    "text": lambda stem, scores: write_file(f"{stem}.txt", concatenate_scores(scores)),
    "table": lambda stem, scores: write_table(Path(f"{stem}.csv"), scores),
    "npy directory": lambda stem, scores: write_directory(stem, scores, "{number}.npy"),
    "mat directory": lambda stem, scores: write_directory(stem, scores, "{video}_result.mat", "psnr"),
    "npz directory": lambda stem, scores: write_directory(stem, scores, "{video}.npz", "arr_0"),
    "text directory": lambda stem, scores: write_directory(stem, scores, "ped2_psnr_{number:02d}.txt"),
    "csv directory": lambda stem, scores: write_directory(stem, scores, "{video}.csv"),
}


@pytest.mark.parametrize("form", WRITERS)
def test_each_form_gives_the_same_scores(form):
    assert read_lists(WRITERS[form](Path("scores"), SCORES)) == convert_to_lists(SCORES)


@pytest.mark.slow
@given(
    st.sampled_from(list(WRITERS)),
    st.lists(st.integers(2, 9), min_size=2, max_size=13),
    st.integers(0, 4),
    st.booleans(),
    st.integers(0, 1000),
)
def test_any_form_is_padded_and_negated(tmp_path_factory, form, lengths, skipped_count, is_higher_normal, seed):
    rng = np.random.default_rng(seed)
    scores = {f"Test{number:03d}": rng.normal(size=length) for number, length in enumerate(lengths, 1)}
    frame_counts = {video: len(values) + skipped_count for video, values in scores.items()}
    path = WRITERS[form](tmp_path_factory.mktemp("form") / "scores", scores)
    sign = -1 if is_higher_normal else 1
    expected = {
        video: [sign * value for value in [*[values[0]] * skipped_count, *values]] for video, values in scores.items()
    }
    options = {"skipped_frame_count": skipped_count, "is_higher_normal": is_higher_normal}
    assert read_lists(path, frame_counts, **options) == expected


@pytest.mark.slow
@given(
    st.sampled_from(["npy", "npz names", "mat cells", "json records", "text"]), st.floats(0, 1), st.binary(max_size=3)
)
def test_corrupt_file_gives_finite_scores_or_an_input_error(tmp_path_factory, form, position, noise):
    path = WRITERS[form](tmp_path_factory.mktemp("corrupt") / "scores", SCORES)
    content = path.read_bytes()
    offset = int(position * len(content))
    path.write_bytes(content[:offset] + noise + content[offset + 2 :])
    try:
        scores = read_lists(path)
    except InputError as error:
        assert path.name in str(error)
    else:
        assert all(np.isfinite(values).sum() == 6 for values in scores.values())


@pytest.mark.parametrize("form", ["npy", "npz names", "table"])
@pytest.mark.parametrize(
    ("missing_count", "skipped_count", "expected_message"),
    [(2, 0, "pass --skip-first 2"), (2, 1, "pass --skip-first 2"), (0, 2, "omit --skip-first")],
)
def test_length_mismatch_names_the_option_that_fits(form, missing_count, skipped_count, expected_message):
    path = WRITERS[form](Path("scores"), {video: values[missing_count:] for video, values in SCORES.items()})
    with pytest.raises(InputError, match=expected_message):
        read_lists(path, skipped_frame_count=skipped_count)


def test_table_may_keep_the_indices_after_the_skipped_frames():
    path = write_table(Path("scores.csv"), {video: values[2:] for video, values in SCORES.items()}, first_frame=2)
    assert read_lists(path, skipped_frame_count=2)["Test001"] == [0.5, 0.5, 0.5, 0.75, 1, 1.25]


def test_table_with_an_inner_gap_is_rejected():
    write_scores(Path("scores.csv"), SCORES)
    Path("scores.csv").write_text(Path("scores.csv").read_text().replace("Test001,2,0.5\n", ""))
    with pytest.raises(InputError, match="missing for Test001 frame 2"):
        read_lists("scores.csv")


@pytest.mark.parametrize(
    ("content", "key"),
    [
        ({"psnr": SCORES, "flow": concatenate_scores(SCORES) + 1}, "psnr"),
        ({video: {"psnr": values, "flow": values + 1} for video, values in SCORES.items()}, "psnr"),
        ({"seed_1": {"psnr": SCORES}, "seed_2": {"psnr": dict.fromkeys(SCORES, np.ones(6))}}, "seed_1/psnr"),
    ],
)
class TestSeveralKeys:
    def test_key_selects_the_scores(self, content, key):
        assert read_lists(write_file("scores.json", content), key=key) == convert_to_lists(SCORES)

    def test_key_is_required(self, content, key):
        with pytest.raises(InputError, match=r"choose one with --key: .*psnr"):
            read_lists(write_file("scores.json", content))

    def test_unknown_key_lists_the_keys(self, content, key):
        with pytest.raises(InputError, match=r"no array under --key 'loss'; it has .*psnr"):
            read_lists(write_file("scores.json", content), key="loss")


def test_key_selects_a_table_column():
    write_csv(Path("scores.csv"), ["video", "frame", "score", "PSNR (dB)"], [(1, 0, 9, 1), (1, 1, 9, 2)])
    assert read_lists("scores.csv", {"Test001": 2}, key="PSNR (dB)") == {"Test001": [1, 2]}


def test_scene_and_video_numbers_are_matched_by_name():
    scores = {"02_0014": np.array([1.0, 2]), "01_0014": np.array([3.0, 4])}
    path = write_directory(Path("scores"), scores, "{video}_psnr.npy")
    assert read_lists(path, {"01_0014": 2, "02_0014": 2}) == convert_to_lists(scores)


@pytest.mark.parametrize(
    ("name", "content", "expected_message"),
    [
        ("a.npy", np.stack(list(SCORES.values())), r"shape \[12, 6\].*ambiguous"),
        ("a.mat", {"psnr": create_cells(SCORES.values()).reshape(2, 6)}, r"cell array of shape \[2, 6\]"),
        ("a.json", {"1": np.ones(6), "2": np.ones(6)}, "may count from 0 or from 1"),
        ("a.json", {"0": np.ones(6), "12": np.ones(6)}, "fits no count"),
        ("a.json", list(SCORES.values())[1:], "11 arrays without video names"),
        ("a.json", SCORES | {"01": np.ones(6)}, "several arrays for Test001"),
        ("a.json", SCORES | {"Test013": np.ones(6)}, "'Test013' is none of the test videos"),
        ("a.json", SCORES | {"Test002": [1, 2, None, 4, 5, 6]}, "Test002 frame 2 is not finite"),
        ("a.npz", SCORES | {"Test002": np.full(6, np.inf)}, "Test002 frame 0-5 is not finite"),
        ("a.npz", SCORES | {"Test002": np.ones(5)}, "Test002 has 5 scores for 6 frames. No value of --skip-first"),
        ("a.json", SCORES | {"Test002": [1, 2, "n/a", 4, 5, 6]}, "Test002 contain strings"),
        ("a.json", {"auc": 0.9}, "no array of numbers"),
    ],
)
def test_ambiguous_or_invalid_content_names_the_cause(name, content, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_lists(write_file(name, content))


@pytest.mark.parametrize(
    ("name", "content", "expected_message"),
    [
        ("a.json", b'{"1": [1, 2], "1": [3, 4]}', "key '1' twice"),
        ("a.mat", b"MATLAB 7.3 MAT-file", "option -v7"),
        ("a.npy", b"1, 2, 3", "signature is missing"),
        ("a.csv", b"frame\n0\n1\n", "the only column is 'frame'"),
        ("a.txt", b"1,5\n2,5\n3,5\n", "not one number with a decimal point"),
    ],
)
def test_invalid_file_names_the_cause(name, content, expected_message):
    Path(name).write_bytes(content)
    with pytest.raises(InputError, match=expected_message):
        read_lists(name)


@pytest.mark.parametrize("name", ["a.npz", "a.mat", "a.json"])
def test_oversized_content_is_rejected(monkeypatch, name):
    monkeypatch.setattr("vadbench.datamodules.formats.text.MAX_FILE_BYTES", 10_000)
    with pytest.raises(InputError, match="larger than the limit"):
        read_lists(write_file(name, {"psnr": np.zeros(10_000)}))


class DirectoryCreator:
    """Creates a directory when it is unpickled."""

    def __reduce__(self):
        return Path("executed").mkdir, ()


@pytest.mark.parametrize("name", ["a.pkl", "a", "a.npy", "a.pth"])
def test_pickle_is_not_executed(name):
    with pytest.raises(InputError, match="pickled objects"):
        read_lists(write_file(name, DirectoryCreator()))
    assert not Path("executed").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    "write_pickle",
    [
        lambda: write_file("my scores.pkl", {"dataset": "ped2", "psnr": create_cells(SCORES.values())}),
        lambda: write_file("scores.npy", SCORES),
        lambda: write_file("scores.npz", {"psnr": create_cells(SCORES.values())}),
        lambda: write_file("scores.pt", SCORES),
        lambda: write_directory(Path("scores"), SCORES, "{video}.pkl"),
    ],
)
def test_command_in_the_pickle_error_converts_the_file(write_pickle):
    path = write_pickle()
    with pytest.raises(InputError) as error:
        read_lists(path)
    _, *arguments = shlex.split(str(error.value).splitlines()[-1])
    subprocess.run([sys.executable, *arguments], check=True)
    assert read_lists(f"{path}.json") == convert_to_lists(SCORES)


def write_frame_tables(directory, first_frame_index):
    """Write a `frame,score` table with 2 of the 6 scores for each video."""
    for video, values in SCORES.items():
        write_csv(directory / f"{video}.csv", ["frame", "score"], enumerate(values[4:].tolist(), first_frame_index))
    return directory


@pytest.mark.parametrize("first_frame_index", [0, 1, 4, 5])
def test_frame_tables_may_count_from_the_first_frame_or_the_first_score(tmp_path, first_frame_index):
    directory = write_frame_tables(tmp_path, first_frame_index)
    scores = read_released_scores(directory, FRAME_COUNTS, ScoreFormat(skipped_frame_count=4))
    assert scores["Test001"].tolist() == [1, 1, 1, 1, 1, 1.25]


def test_frame_tables_that_lack_frames_at_both_ends_are_not_shifted(tmp_path):
    with pytest.raises(InputError, match="starts at frame 2"):
        read_released_scores(write_frame_tables(tmp_path, 2), FRAME_COUNTS, ScoreFormat(skipped_frame_count=4))
