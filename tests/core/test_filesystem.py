"""The atomic writes for files and directories."""

import errno
from pathlib import Path

import pytest

from vadbench.filesystem import find_child_path, write_atomically, write_directory_atomically


def read_tree(directory):
    return {str(path.relative_to(directory)): path.read_text() for path in Path(directory).rglob("*") if path.is_file()}


def write_tree(directory, contents):
    for name, text in contents.items():
        path = Path(directory, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def test_directory_write_replaces_staged_files_and_keeps_others():
    write_tree("output", {"a": "old", "notes": "user", "nested/b": "old", "nested/notes": "user"})
    with write_directory_atomically(Path("output")) as staging_directory:
        write_tree(staging_directory, {"a": "new", "nested/b": "new", "added/c": "new"})
    expected = {"a": "new", "notes": "user", "nested/b": "new", "nested/notes": "user", "added/c": "new"}
    assert read_tree("output") == expected


def test_failed_directory_write_changes_nothing():
    write_tree("output", {"a": "old"})
    commits = []
    with (
        pytest.raises(RuntimeError),
        write_directory_atomically(Path("output"), before_commit=lambda: commits.append(1)) as staging_directory,
    ):
        write_tree(staging_directory, {"a": "new"})
        raise RuntimeError
    assert read_tree("output") == {"a": "old"}
    assert commits == []


def test_marker_never_stands_beside_files_of_another_write(monkeypatch):
    write_tree("output", {"a": "old", "marker": "old", "z": "old"})
    replace_path = Path.replace
    has_marker_before_move = []

    def record_and_replace(source, destination):
        has_marker_before_move.append(Path("output/marker").exists())
        return replace_path(source, destination)

    monkeypatch.setattr(Path, "replace", record_and_replace)
    with write_directory_atomically(Path("output"), marker_name="marker") as staging_directory:
        write_tree(staging_directory, {"a": "new", "marker": "new", "z": "new"})
    assert has_marker_before_move == [False, False, False]
    assert set(read_tree("output").values()) == {"new"}


@pytest.mark.parametrize("write", [write_atomically, write_directory_atomically])
def test_disk_full_error_names_the_destination(write):
    with pytest.raises(OSError, match="No space left on device: 'output/result'"), write(Path("output/result")):
        raise OSError(errno.ENOSPC, "No space left on device")


def test_child_path_ignores_case_and_unicode_normalization():
    write_tree("boxes", {"Cafe\u0301.TXT": ""})
    assert find_child_path(Path("boxes"), "caf\u00e9.txt").name.endswith(".TXT")
