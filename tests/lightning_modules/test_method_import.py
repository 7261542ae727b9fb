"""Importing a user's module from the working directory."""

import sys
from pathlib import Path

import pytest

from vadbench import InputError
from vadbench.lightning_modules.code_identity import compute_code_digest
from vadbench.lightning_modules.registry import get_method_class

SOURCE = "import pytorch_lightning as pl\nclass Model(pl.LightningModule):\n    pass\n"


@pytest.fixture(autouse=True)
def isolate_imports(monkeypatch):
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path])
    yield
    for name in ("local_model", "local_layers"):
        sys.modules.pop(name, None)


def test_module_in_the_working_directory_imports_its_sibling():
    Path("local_layers.py").write_text("WIDTH = 3")
    Path("local_model.py").write_text(f"import local_layers\n{SOURCE}    width = local_layers.WIDTH")
    assert get_method_class("local_model:Model").width == 3


def test_working_directory_shadows_no_library(monkeypatch):
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    Path("colorsys.py").write_text("raise RuntimeError")
    Path("local_model.py").write_text(f"import colorsys\n{SOURCE}    convert = colorsys.rgb_to_hsv")
    assert get_method_class("local_model:Model").convert(0, 0, 0) == (0, 0, 0)


def test_code_digest_follows_an_edit_of_a_sibling():
    Path("local_model.py").write_text(f"import local_layers\n{SOURCE}")
    digests = set()
    for source in ("WIDTH = 3", "WIDTH = 30"):
        Path("local_layers.py").write_text(source)
        digests.add(compute_code_digest(get_method_class("local_model:Model").__module__))
        del sys.modules["local_model"], sys.modules["local_layers"]
    assert len(digests) == 2


@pytest.mark.parametrize(
    ("file_name", "source", "method_name", "expected_message"),
    [
        ("local_model.py", "import lightning as L", "local_model:Model", "import pytorch_lightning as L"),
        (
            "local_model.py",
            "class Base:\n    __module__ = 'lightning.pytorch.core.module'\nclass Model(Base): ...",
            "local_model:Model",
            "built on `lightning.pytorch`",
        ),
        ("local_model.py", "class Model: ...", "local_model:Model", "not a subclass of pytorch_lightning"),
        ("local_model.py", SOURCE, "local_model.py:Model", "give local_model:Model"),
        ("other.py", SOURCE, "local_model:Model", "run the command in the directory of its file"),
        ("json.py", SOURCE, "json:Model", r"rename .*json\.py"),
    ],
)
def test_import_mistake_is_explained(file_name, source, method_name, expected_message, monkeypatch):
    monkeypatch.setitem(sys.modules, "lightning", None)
    Path(file_name).write_text(source)
    with pytest.raises(InputError, match=expected_message):
        get_method_class(method_name)
