PYTHON ?= python3
SUITE ?= demo
ARGS ?=

BIN := .venv/bin
READY := .venv/.ready
PACKAGES := benchmarks datamodules leaderboard lightning_modules
RESULTS := leaderboard/results
TIMED_METHODS := scene-prior frame-difference annealing-vrnn sp-mlmegan sparse-combination lu-2013 coding-length \
	causal-crowd 3dcnn-svm crowd-forest majority-class emotion-lookup
CPU_METHODS := scene-prior frame-difference lu-2013 coding-length causal-crowd crowd-forest majority-class emotion-lookup
PAGES := README.md $(wildcard docs/*.md docs/methods/*.md)

.PHONY: help setup bench test test-quick lint wheel-check speed results timings tables check-tables regression baselines

help: ## list the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "make %-13s %s\n", $$1, $$2}' Makefile

setup: $(READY) ## create .venv and install the project in it

$(READY): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15) and "Python 3.15 or later is needed: make PYTHON=python3.15")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable ".[dev]"
	touch $@

bench: $(READY) ## run a suite and print its table: make bench [SUITE=cpu] [ARGS="--seeds 0"]
	$(BIN)/vadbench bench --suite "$(SUITE)" $(ARGS)

speed: $(READY) ## time each method, in optimized and reference mode: make speed [SUITE=cpu] [ARGS=...]
	$(BIN)/vadbench speed --suite "$(SUITE)" $(ARGS)

# Two processes share the cores, so each has one thread.
test: $(READY) ## run the tests
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadfile $(ARGS)

test-quick: $(READY) ## run the tests that are not marked slow, in under a minute
	$(MAKE) test ARGS="-m 'not slow and not packaging' $(ARGS)"

# mypy cannot follow setuptools' package-dir, so it reads the packages through symbolic links.
lint: $(READY) ## run ruff and mypy
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@rm -rf .typing && mkdir -p .typing/vadbench
	@for path in $(PACKAGES) vadbench/*.py; do ln -s ../../$$path .typing/vadbench/; done
	cd .typing && ../$(BIN)/mypy --config-file ../pyproject.toml --cache-dir ../.mypy_cache -p vadbench

wheel-check: $(READY) ## install from a wheel and from a git URL, and run each outside the checkout
	$(BIN)/python -m pytest -m packaging

results: $(READY) ## regenerate the committed records (needs UCSD and MED), then the tables
	$(BIN)/vadbench bench --suite cpu --out $(RESULTS) $(ARGS)
	$(BIN)/vadbench bench --suite ablations --out $(RESULTS) $(ARGS)
	$(BIN)/vadbench bench --suite $(RESULTS)/larger.yaml --out $(RESULTS) $(ARGS)
	$(BIN)/vadbench bench --suite paper --seeds 0 --methods $(CPU_METHODS) --out $(RESULTS) $(ARGS)
	$(BIN)/vadbench check-alarms ucsd-ped1 ucsd-ped2 --out $(RESULTS)/alarms.json
	$(MAKE) tables ARGS=

timings: $(READY) ## measure the committed speeds again, on a quiet machine (needs Ped2 and MED), then the tables
	$(BIN)/vadbench check-size --out $(RESULTS)/size.json
	$(BIN)/vadbench speed --suite cpu --datasets ucsd-ped2 med --methods $(subst sp-mlmegan,sp-mlmegan-motion-boxes,$(TIMED_METHODS)) --json $(ARGS) > .venv/speed.json
	$(BIN)/vadbench speed --footage --methods $(TIMED_METHODS) --json > .venv/footage.json
	$(BIN)/vadbench speed --commands --json > .venv/commands.json
	$(BIN)/vadbench speed --loader --json > .venv/loader.json
	mv .venv/speed.json .venv/footage.json .venv/commands.json .venv/loader.json $(RESULTS)
	$(MAKE) tables ARGS=

tables: $(READY) ## regenerate the committed tables, and those in the docs, from the records
	$(BIN)/vadbench leaderboard --pages $(PAGES) $(ARGS)
	$(BIN)/vadbench plot $(RESULTS)/cpu/med-*/causal-crowd/seed-0 --out docs/pictures
	$(BIN)/vadbench plot $(RESULTS)/ablations/ucsd-ped2/*-vrnn-literal/seed-0 $(RESULTS)/ablations/ucsd-ped2/*-vrnn-literal-*/seed-0 \
		--metrics kl beta psnr --out docs/pictures

regression: $(READY) ## check the tables, retrain the ci suite, and fail if a metric rose or fell [ARGS="--suite demo"]
	$(MAKE) check-tables ARGS=
	$(BIN)/vadbench regression $(ARGS)

baselines: $(READY) ## accept the current metrics as the baselines of `make regression` [ARGS="--suite demo"]
	$(BIN)/vadbench regression --accept $(ARGS)

check-tables: $(READY) ## fail if a committed table differs from the records
	$(BIN)/vadbench leaderboard --check --pages $(PAGES) $(ARGS)
