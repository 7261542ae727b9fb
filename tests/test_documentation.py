"""The README's example runs, and the manual's links resolve."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGE_PATHS = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def list_anchors(page_path):
    headings = re.findall(r"^#+ (.*)", page_path.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def is_valid_link(page_path, link):
    relative_path, _, anchor = link.partition("#")
    target_path = page_path.parent / relative_path if relative_path else page_path
    return target_path.exists() and (not anchor or anchor in list_anchors(target_path))


@pytest.mark.parametrize("page_path", PAGE_PATHS, ids=lambda path: path.stem)
def test_relative_links_resolve(page_path):
    links = re.findall(r"\]\((?!https?:)([^)\s]+)\)", page_path.read_text(encoding="utf-8"))
    assert [link for link in links if not is_valid_link(page_path, link)] == []


@pytest.mark.slow
def test_readme_method_has_a_table_row(run_cli, ped2):
    source = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL)[1]
    Path("readme_method.py").write_text(source)
    output = run_cli("bench", "--datasets", "ucsd-ped2", "--methods", "readme_method:Predictor")
    assert re.search(r"^\| readme.*Predictor ", output, re.MULTILINE)
