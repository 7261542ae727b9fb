"""The project as users install it, run outside the checkout. The libraries come from this environment."""

import json
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.packaging
ROOT = Path(__file__).parents[1]
PACKAGES = ("benchmarks", "datamodules", "leaderboard", "lightning_modules")


def run_command(*command, cwd=None):
    process = subprocess.run([str(part) for part in command], cwd=cwd, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A git repository with the working tree's files."""
    directory = tmp_path_factory.mktemp("source")
    for name in run_command("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(ROOT / name, directory / name)
    run_command("git", "init", cwd=directory)
    run_command("git", "add", ".", cwd=directory)
    run_command(
        "git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "-m", "Copy", cwd=directory
    )
    return directory


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    directory = tmp_path_factory.mktemp("dist")
    run_command(sys.executable, "-m", "build", "--outdir", directory, source)
    return next(directory.glob("*.whl"))


def install_package(requirement, directory):
    run_command(sys.executable, "-m", "venv", directory)
    run_command(directory / "bin" / "python", "-m", "pip", "install", "--no-deps", requirement)
    (next(directory.glob("lib/*/site-packages")) / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    return directory / "bin" / "vadbench"


def test_wheel_contains_exactly_the_source_files(source, wheel):
    package_names = run_command("git", "ls-files", *PACKAGES, ":!leaderboard/results", cwd=source).splitlines()
    wheel_names = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    helper_names = run_command("git", "ls-files", "vadbench", cwd=source).splitlines()
    assert wheel_names == {*helper_names, *(f"vadbench/{name}" for name in package_names)}


def test_demo_from_wheel_trains_methods_that_beat_the_baseline(wheel, tmp_path):
    assert "generated data" in run_command(install_package(wheel, tmp_path / "venv"), "bench")
    records = [json.loads(path.read_text()) for path in Path("runs").rglob("record.json")]
    auc = {record["row"]: record["metrics"]["standard"]["auc"] for record in records if "metrics" in record}
    assert auc["frame-difference"] + 0.03 < auc["annealing-vrnn"] < 0.99
    kappa = {record["row"]: record["figures"]["kappa"] for record in records if record.get("protocol") == "held-out"}
    assert 0.5 < kappa["causal-crowd"] < 0.99


def test_install_from_git_url_records_its_commit(source, tmp_path):
    run_command(install_package(f"git+{source.as_uri()}", tmp_path / "venv"), "bench", "--methods", "frame-difference")
    record = json.loads(next(Path("runs").rglob("record.json")).read_text())
    assert record["environment"]["commit"] == run_command("git", "rev-parse", "HEAD", cwd=source).strip()
