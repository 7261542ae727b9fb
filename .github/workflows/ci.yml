name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 35
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - run: make lint test wheel-check

  regression:
    runs-on: ubuntu-latest
    timeout-minutes: 35
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - uses: actions/cache@v6
        with:
          path: data
          key: ucsd-${{ hashFiles('datamodules/datasets/ucsd.py') }}
      - run: make setup
      - run: .venv/bin/vadbench data download ucsd-ped2
      - name: Ped2
        run: make --silent regression ARGS="--datasets ucsd-ped2" | tee -a "$GITHUB_STEP_SUMMARY"
      - name: The generated crowd
        if: ${{ !cancelled() }}
        run: make --silent regression ARGS="--suite demo --datasets synthetic-crowd" | tee -a "$GITHUB_STEP_SUMMARY"
