import os
from unittest.mock import patch

import pytest
import wandb


@pytest.fixture(autouse=True)
def isolate_wandb(tmp_path):
    """The W&B client modifies the environment, so all of it is restored."""
    directories = {f"WANDB_{name}_DIR": str(tmp_path / name) for name in ("CACHE", "CONFIG", "DATA")}
    with patch.dict(os.environ, directories, WANDB_ERROR_REPORTING="false"):
        yield
        wandb.teardown()
