"""Dataset downloads, from a loopback server."""

import hashlib
import http.server
import io
import tarfile
import threading
import zipfile
from pathlib import Path

import pytest

from vadbench.datamodules.datasets import http_transfer
from vadbench.datamodules.datasets.base import Archive
from vadbench.datamodules.datasets.download import DOWNLOAD_DIRECTORY_NAME, LOCK_FILE_NAME, install_archives
from vadbench.datamodules.datasets.http_transfer import CHUNK_BYTES
from vadbench.datamodules.registry import DATASETS
from vadbench.errors import InputError

from helpers.miniature import PED2, write_official_layout

DATA_DIRECTORY = Path("data")
LARGE_CONTENT = bytes(range(256)) * 1500  # between five and six chunks
MAX_ATTEMPT_COUNT = 3


class ArchiveHandler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        offset = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").removesuffix("-"))
        server.requested_offsets.append(offset)
        content = server.files.get(self.path.removesuffix("?dl=1"))
        if content is None:
            return self.send_error(404)
        if server.error_statuses and (status := server.error_statuses.pop(0)):
            return self.send_error(status)
        if offset >= len(content):
            return self.send_error(416)
        is_partial = server.supports_ranges and offset > 0
        body = content[offset:] if is_partial else content
        self.send_response(206 if is_partial else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: server.byte_limits.pop(0)] if server.byte_limits else body)

    def log_message(self, *arguments):
        pass


class ArchiveServer(http.server.HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), ArchiveHandler)
        self.files = {}
        self.supports_ranges = True
        self.error_statuses = []  # of the next responses; None is a normal response
        self.byte_limits = []  # after which the next responses are truncated
        self.requested_offsets = []

    def add_archive(self, name, content):
        self.files[f"/{name}"] = content
        return Archive(f"http://127.0.0.1:{self.server_port}/{name}", hashlib.sha256(content).hexdigest())


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(http_transfer, "RETRY_DELAYS_SECONDS", [0] * (MAX_ATTEMPT_COUNT - 1))
    with ArchiveServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def large_archive(server):
    return server.add_archive("a.zip", pack_archive("zip", {"a/file": LARGE_CONTENT}))


def pack_archive(archive_format, files, symlinks=None):
    buffer = io.BytesIO()
    if archive_format == "zip":
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, content in files.items():
                archive.writestr(name, content)
        return buffer.getvalue()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, target in (symlinks or {}).items():
            member = tarfile.TarInfo(name)
            member.type = tarfile.SYMTYPE
            member.linkname = target
            archive.addfile(member)
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def list_data_directory():
    return sorted(path.name for path in DATA_DIRECTORY.iterdir() if path.name != LOCK_FILE_NAME)


def test_download_from_a_mirror_verifies_and_is_not_repeated(run_cli, server, tmp_path, monkeypatch):
    source_directory = tmp_path / ".source"
    paths = [path for path in write_official_layout(source_directory).rglob("*") if path.is_file()]
    files = {str(path.relative_to(source_directory)): path.read_bytes() for path in paths}
    archive = server.add_archive("mirror/ucsd.tar.gz", pack_archive("tar.gz", files))
    monkeypatch.setitem(DATASETS, "ucsd-ped2", PED2)
    monkeypatch.setattr(PED2, "archives", (Archive(archive.url.replace("mirror", "missing"), archive.sha256),))
    assert "404" in run_cli("data", "download", "ucsd-ped2", expect_failure=True)
    assert "nothing is missing" in run_cli("data", "download", "ucsd-ped2", "--mirror", archive.url.rpartition("/")[0])
    assert list_data_directory() == ["UCSD_Anomaly_Dataset.v1p2"]
    assert "nothing to download" in run_cli("data", "download", "ucsd-ped2")


def test_transient_errors_are_retried(server, large_archive):
    server.error_statuses = [503, 429]
    install_archives([large_archive], DATA_DIRECTORY)
    assert Path("data/a/file").read_bytes() == LARGE_CONTENT


@pytest.mark.parametrize(("status", "expected_request_count"), [(403, 1), (503, MAX_ATTEMPT_COUNT)])
def test_retries_are_limited(server, large_archive, status, expected_request_count):
    server.error_statuses = [status] * 10
    with pytest.raises(InputError, match=f"cannot download.*{status}"):
        install_archives([large_archive], DATA_DIRECTORY)
    assert len(server.requested_offsets) == expected_request_count
    assert list_data_directory() == []


def test_truncated_responses_are_resumed_while_they_make_progress(server, large_archive):
    server.byte_limits = [CHUNK_BYTES] * 4
    install_archives([large_archive], DATA_DIRECTORY)
    assert server.requested_offsets == [index * CHUNK_BYTES for index in range(5)]
    assert Path("data/a/file").read_bytes() == LARGE_CONTENT


def test_download_restarts_if_the_server_ignores_ranges(server, large_archive):
    server.supports_ranges = False
    server.byte_limits = [CHUNK_BYTES]
    install_archives([large_archive], DATA_DIRECTORY)
    assert Path("data/a/file").read_bytes() == LARGE_CONTENT


def test_next_call_resumes_a_failed_download(server, large_archive):
    archives = [server.add_archive("b.zip", pack_archive("zip", {"b/file": b"1"})), large_archive]
    server.byte_limits = [None, CHUNK_BYTES]
    server.error_statuses = [None, None, 403]
    with pytest.raises(InputError, match="run the command again to resume"):
        install_archives(archives, DATA_DIRECTORY)
    assert list_data_directory() == [DOWNLOAD_DIRECTORY_NAME]
    server.requested_offsets.clear()
    install_archives(archives, DATA_DIRECTORY)
    assert server.requested_offsets == [CHUNK_BYTES]
    assert list_data_directory() == ["a", "b"]


def test_partial_file_that_is_complete_is_accepted(server, large_archive):
    download_directory = DATA_DIRECTORY / DOWNLOAD_DIRECTORY_NAME
    download_directory.mkdir(parents=True)
    (download_directory / "a.zip.part").write_bytes(server.files["/a.zip"])
    install_archives([large_archive], DATA_DIRECTORY)
    assert list_data_directory() == ["a"]


def test_wrong_checksum_installs_nothing_and_deletes_the_file(server, large_archive):
    url = server.add_archive("b.zip", pack_archive("zip", {"b/file": b"2"})).url
    with pytest.raises(InputError, match="checksum"):
        install_archives([large_archive, Archive(url, "0" * 64)], DATA_DIRECTORY)
    assert list_data_directory() == [DOWNLOAD_DIRECTORY_NAME]
    assert [path.name for path in (DATA_DIRECTORY / DOWNLOAD_DIRECTORY_NAME).iterdir()] == ["a.zip"]


def test_truncated_archive_without_checksum_is_rejected(server):
    url = server.add_archive("a.tar.gz", pack_archive("tar.gz", {"a/file": LARGE_CONTENT})[:1000]).url
    with pytest.raises(InputError, match="not a valid archive"):
        install_archives([Archive(url, None)], DATA_DIRECTORY)
    assert list_data_directory() == []


def test_lock_file_is_not_unlinked(large_archive, monkeypatch):
    unlinked_names = []
    monkeypatch.setattr(Path, "unlink", lambda path, missing_ok=False: unlinked_names.append(path.name))
    install_archives([large_archive], DATA_DIRECTORY)
    assert LOCK_FILE_NAME not in unlinked_names


def test_nothing_is_downloaded_after_a_concurrent_installation(server, large_archive):
    install_archives([large_archive], DATA_DIRECTORY, is_installed=lambda: True)
    assert server.requested_offsets == []


@pytest.mark.parametrize("archive_format", ["zip", "tar.gz"])
@pytest.mark.parametrize("name", ["../../out", "a/../../../out", "{tmp_path}/out", "..\\out"])
def test_path_outside_the_output_directory_is_rejected(server, tmp_path, archive_format, name):
    content = pack_archive(archive_format, {"a/valid": b"1", name.format(tmp_path=tmp_path): b"2"})
    with pytest.raises(InputError, match="outside the output directory"):
        install_archives([server.add_archive(f"a.{archive_format}", content)], DATA_DIRECTORY)
    assert [path for path in tmp_path.rglob("*") if path.name != LOCK_FILE_NAME] == [tmp_path / "data"]


def test_symlinks_are_not_extracted(server, tmp_path):
    content = pack_archive("tar.gz", {"a/out": b"1"}, symlinks={"a": str(tmp_path)})
    install_archives([server.add_archive("a.tar.gz", content)], DATA_DIRECTORY)
    assert not (tmp_path / "out").exists()
    assert Path("data/a/out").read_bytes() == b"1"


def test_top_level_metadata_is_not_extracted(server):
    content = pack_archive("zip", {"./a/file": b"1", ".DS_Store": b"2", "__MACOSX/a": b"3"})
    install_archives([server.add_archive("a.zip", content)], DATA_DIRECTORY)
    assert list_data_directory() == ["a"]


def test_existing_files_are_never_replaced(large_archive):
    Path("data/a").mkdir(parents=True)
    Path("data/a/file").write_text("original")
    with pytest.raises(InputError, match="was not modified"):
        install_archives([large_archive], DATA_DIRECTORY)
    assert Path("data/a/file").read_text() == "original"


def test_med_is_installed_from_a_zip_without_checksum_and_an_annotation(run_cli, server, med, monkeypatch):
    annotation = server.add_archive("annotation.mat", (med / "annotation.mat").read_bytes())
    video_url = server.add_archive("videos.zip", b"<html>").url
    archives = [Archive(f"{video_url}?dl=1", None, med.name), Archive(annotation.url, annotation.sha256, med.name)]
    monkeypatch.setattr(DATASETS["med"], "archives", archives)
    assert "not a valid archive" in run_cli("data", "download", "med", "--data", "new", expect_failure=True)
    videos = {f"clips/{path.name}": path.read_bytes() for path in med.glob("*.avi")}
    server.add_archive("videos.zip", pack_archive("zip", videos))
    assert "6 videos, 240 frames" in run_cli("data", "download", "med", "--data", "new")
