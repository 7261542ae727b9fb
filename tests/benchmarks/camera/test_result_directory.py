"""`score`, `features` and `check-people` lose no file: not an input, a user's own file or an earlier result."""

import os
from pathlib import Path

import pytest

from vadbench.benchmarks.camera.result_directory import LOCK_FILE, lock_result_directory
from vadbench.benchmarks.camera.session import ScoringSession
from vadbench.benchmarks.profiling import people_checks
from vadbench.errors import InputError

from helpers.scenes import generate_video, read_csv_rows, write_video

RELEASED_RUNS = Path(__file__).parents[2] / "compatibility/0.3.0/runs/released"
CROWD_MODEL = RELEASED_RUNS / "synthetic-crowd-held-out/majority-class/seed-0/fold-1/model.ckpt"
RELEASED_RESULT = {
    "scores.csv": b"video,frame,score\na b,0,0.5\n",
    "events.csv": b"video,start_s,end_s,start_frame,end_frame,peak\n",
    "report.html": b'<title>vadbench report</title><video src="overlays/a%20b.mp4" controls></video>',
    "overlays/a b.mp4": b"an overlay without a tag",
}


def read_files(directory):
    paths = (path for path in Path(directory).rglob("*") if path.is_file() and path.name != LOCK_FILE)
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def write_files(directory, contents_by_name):
    for name, contents in contents_by_name.items():
        Path(directory, name).parent.mkdir(parents=True, exist_ok=True)
        Path(directory, name).write_bytes(contents)


def get_archive_directory():
    (archive_directory,) = Path("out/superseded").iterdir()
    return archive_directory


@pytest.fixture
def video_path():
    Path("a.txt").touch()  # its boxes, for a crowd model
    return write_video("a.mp4", generate_video(6))


@pytest.fixture
def forbid_scoring(monkeypatch):
    return lambda: monkeypatch.setattr(ScoringSession, "score_recording", lambda *_: pytest.fail("a video was scored"))


@pytest.mark.slow
def test_earlier_results_move_to_a_named_subdirectory(run_cli, camera_checkpoint, video_path, caplog):
    run_cli("score", camera_checkpoint, video_path, "--out", "out", "--overlay")
    earlier_files = read_files("out")
    run_cli("score", camera_checkpoint, write_video("b.mp4", generate_video(4)), "--out", "out")
    assert read_files(get_archive_directory()) == earlier_files
    assert str(get_archive_directory()) in caplog.text
    assert {row["video"] for row in read_csv_rows("out/scores.csv")} == {"b"}
    assert not list(Path("out/overlays").glob("*"))


@pytest.mark.slow
def test_results_with_equal_modification_times_are_all_kept(run_cli, camera_checkpoint, video_path):
    for _ in range(3):
        run_cli("score", camera_checkpoint, video_path, "--out", "out")
        for path in Path("out").glob("*.*"):
            os.utime(path, (1e9, 1e9))
    assert len(list(Path("out/superseded").glob("*/scores.csv"))) == 2


def test_results_of_the_previous_release_are_archived(run_cli, camera_checkpoint):
    write_files("out", RELEASED_RESULT)
    run_cli("score", camera_checkpoint, write_video("a b.mp4", generate_video(4)), "--out", "out", "--overlay")
    assert read_files(get_archive_directory()) == RELEASED_RESULT


@pytest.mark.slow
def test_unrelated_files_stay_in_the_directory(run_cli, camera_checkpoint, video_path):
    user_files = {"notes.txt": b"notes", "overlays/mine.mp4": Path(video_path).read_bytes()}
    write_files("out", RELEASED_RESULT | user_files)
    run_cli("score", camera_checkpoint, video_path, "--out", "out", "--overlay")
    assert user_files.items() <= read_files("out").items()


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("events.csv", b"video,start,end\na,1,2\n"),
        ("scores.csv", b"video,frame,score\na,0,1\n"),
        ("health.csv", b"name,age\n"),
        ("report.html", b"<title>My report</title>"),
        ("overlays/a.mp4", b"my video"),
        ("overlays", b"not a directory"),
        ("record.json", b"{}"),
    ],
)
def test_foreign_file_is_refused_before_scoring(run_cli, camera_checkpoint, video_path, forbid_scoring, name, contents):
    write_files("out", {name: contents})
    forbid_scoring()
    assert str(Path("out", name)) in run_cli(
        "score", camera_checkpoint, video_path, "--out", "out", "--overlay", expect_failure=True
    )
    assert read_files("out") == {name: contents}
    assert not Path("out", LOCK_FILE).exists()


def test_foreign_file_that_appears_during_scoring_is_kept(tmp_path):
    with (
        pytest.raises(InputError, match=r"events\.csv"),
        lock_result_directory(tmp_path / "out", ["events.csv"], []) as directory,
        directory.replace_results() as staging_directory,
    ):
        write_files(staging_directory, {"events.csv": b"new"})
        write_files("out", {"events.csv": b"mine"})
    assert read_files("out") == {"events.csv": b"mine"}


@pytest.mark.slow
@pytest.mark.parametrize("create_link", [None, os.symlink, os.link], ids=["direct", "symbolic", "hard"])
def test_overlay_that_is_an_input_is_refused(run_cli, camera_checkpoint, video_path, forbid_scoring, create_link):
    run_cli("score", camera_checkpoint, video_path, "--out", "out", "--overlay")
    earlier_files = read_files("out")
    input_path = "out/overlays/a.mp4"
    if create_link:
        create_link(input_path, "link.mp4")
        input_path = "link.mp4"
    forbid_scoring()
    assert "is also this command's output" in run_cli(
        "score", camera_checkpoint, input_path, "--out", "out", "--overlay", expect_failure=True
    )
    assert read_files("out") == earlier_files


def test_overlay_directory_that_links_to_the_inputs_is_refused(run_cli, camera_checkpoint):
    contents = Path(write_video("videos/a.mp4", generate_video(4))).read_bytes()
    Path("out").mkdir()
    Path("out/overlays").symlink_to("../videos")
    assert "is also this command's output" in run_cli(
        "score", camera_checkpoint, "videos", "--out", "out", "--overlay", expect_failure=True
    )
    assert Path("videos/a.mp4").read_bytes() == contents


@pytest.mark.slow
def test_earlier_events_that_are_the_labels_are_refused(run_cli, camera_checkpoint, video_path):
    run_cli("score", camera_checkpoint, video_path, "--out", "out")
    output = run_cli(
        "score", camera_checkpoint, video_path, "--out", "out", "--labels", "out/events.csv", expect_failure=True
    )
    assert "is also this command's output" in output


@pytest.mark.slow
def test_overlays_are_not_scored_as_part_of_a_parent_directory(run_cli, camera_checkpoint):
    write_video("site/a.mp4", generate_video(4))
    for _ in range(3):
        run_cli("score", camera_checkpoint, "site", "--out", "site/out", "--overlay")
    assert {row["video"] for row in read_csv_rows("site/out/scores.csv")} == {"a"}


@pytest.mark.parametrize("is_crowd_model", [False, True])
def test_directory_that_is_in_use_is_refused(run_cli, camera_checkpoint, video_path, is_crowd_model):
    model_arguments = [CROWD_MODEL, video_path, "--boxes", "."] if is_crowd_model else [camera_checkpoint, video_path]
    with lock_result_directory(Path("out"), [], []):
        assert "another vadbench score" in run_cli("score", *model_arguments, "--out", "out", expect_failure=True)
    assert read_files("out") == {}


def test_crowd_model_archives_anomaly_results(run_cli, video_path):
    write_files("out", RELEASED_RESULT)
    run_cli("score", CROWD_MODEL, video_path, "--boxes", ".", "--out", "out")
    assert read_files(get_archive_directory()) == RELEASED_RESULT
    assert [name for name in read_files("out") if not name.startswith("superseded")] == ["scores.csv"]


@pytest.mark.slow
def test_anomaly_model_archives_crowd_results(run_cli, camera_checkpoint, video_path):
    run_cli("score", CROWD_MODEL, video_path, "--boxes", ".", "--out", "out")
    earlier_files = read_files("out")
    run_cli("score", camera_checkpoint, video_path, "--out", "out")
    assert read_files(get_archive_directory()) == earlier_files


def test_features_refuses_a_foreign_file(run_cli, video_path):
    Path("mine.csv").write_text("video,frame,seconds,comment\n")
    assert "mine.csv" in run_cli("features", video_path, "--boxes", ".", "--out", "mine.csv", expect_failure=True)
    assert Path("mine.csv").read_text() == "video,frame,seconds,comment\n"


@pytest.mark.parametrize("contents", [b"1,1,0,0,9,9,1\n", b'{"checks": [], "mine": 1}', b"\xff\xfe\x00"])
def test_check_people_refuses_a_foreign_file(run_cli, contents):
    Path("mine.json").write_bytes(contents)
    assert "mine.json" in run_cli("check-people", "--tracks", ".", "--out", "mine.json", expect_failure=True)
    assert Path("mine.json").read_bytes() == contents


def test_check_people_replaces_its_own_output(run_cli, monkeypatch):
    for value in (0.25, 0.75):
        checks = [{"data": "walk", "measure": "IDF1", "value": value}]
        monkeypatch.setattr(people_checks, "evaluate_tracking", lambda *_, checks=checks: checks)
        run_cli("check-people", "--tracks", ".", "--out", "people.json")
    assert "0.75" in Path("people.json").read_text()
