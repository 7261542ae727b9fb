import pytest

from vadbench.benchmarks import job_execution, training


@pytest.fixture
def trained_rows(monkeypatch):
    """A list that receives the row's name each time that a model is trained."""
    rows = []

    def train(job, *arguments):
        rows.append(job.row)
        return training.train(job, *arguments)

    monkeypatch.setattr(job_execution, "train", train)
    return rows
