"""`python -m vadbench.benchmarks` is the `vadbench` command."""

from vadbench.benchmarks.cli import run

if __name__ == "__main__":
    run()
