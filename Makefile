PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
# Without bytecode on disk, each of the hundreds of processes that the tests start would compile perfboard again.
# OpenMP's idle threads would spin on the cores that the other workers need.
PYTEST := PYTHONDONTWRITEBYTECODE= OMP_WAIT_POLICY=PASSIVE $(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal
# pip does this for all but an editable package.
COMPILE := $(BIN)/python -m compileall -q perfboard
RELEASED := 25f30d6
USABLE := .venv/usable
INSTALLED := .venv/installed

.PHONY: install demo test test-all test-lowest test-released check-grid lint format check-wheel check-suites self-check gpu gpu-code fuzz opinfo stress compiler-table
.PHONY: bench bench-bisection bench-checks bench-contractions bench-dashboard bench-detection bench-models bench-startup bench-why

install: $(INSTALLED)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "perfboard needs Python 3.11 or later; set PYTHON")'
	$(PYTHON) -m venv .venv

# The demo needs none of the developers' tools.
$(USABLE): pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable .
	$(COMPILE)
	touch $@

$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable '.[dev]'
	$(COMPILE)
	touch $@ $(USABLE)

demo: $(USABLE)
	$(BIN)/perfboard demo $(ARGS)

test: $(INSTALLED)
	$(PYTEST) -m 'not slow' $(ARGS)

test-all: $(INSTALLED)
	$(PYTEST) $(ARGS)

# Installs into a temporary environment of its own. ARGS="--latest" drops the constraints, and "--git" installs by URL.
check-wheel:
	$(PYTHON) tools/check_wheel.py $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The exact metrics of the built-in suites, against the merge base with main; on main, against the parent commit.
# One GPU stands for the three, to keep it short.
self-check: $(INSTALLED)
	@base=$$(git merge-base HEAD origin/main 2>/dev/null || git merge-base HEAD main 2>/dev/null); \
	if [ -z "$$base" ] || git merge-base --is-ancestor HEAD "$$base" || [ "$$(git branch --show-current)" = main ]; \
	then base=HEAD~1; fi; \
	if git rev-parse --quiet --verify "$$base" >/dev/null; \
	then set -x; $(BIN)/perfboard check --exact-only --no-comment -k 'not sm_80 and not gfx942' --base "$$base" $(ARGS); \
	else echo "self-check: NOT RUN, because this copy has no earlier commit; fetch its history"; fi

# The built-in suites' results against eager torch: on this CPU, and for one GPU under Triton's interpreter.
check-suites: $(INSTALLED)
	$(BIN)/python -m pytest -q suites --benchmark-disable -k 'host or sm_90' $(ARGS)

LIST_GPUS = from perfboard.compiler.targets import *; print(",".join(n for n in TARGETS if isinstance(TARGETS[n], GpuTarget)))

# Every case of the built-in suites compiles for every GPU, within its limits and with accesses as wide as analysed.
gpu-code: $(INSTALLED)
	PERFBOARD_VERIFY=0 PERFBOARD_SUITE_TARGETS=$$($(BIN)/python -c '$(LIST_GPUS)') \
	$(BIN)/python -m pytest -q suites --benchmark-disable $(ARGS)

format: $(INSTALLED)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

# Needs a C and a C++ compiler. Downloads three models.
bench: $(INSTALLED)
	$(PIP) transformers
	$(BIN)/python benchmarks/bench.py $(ARGS)

# Runs from the source tree, with the torch and Triton that the machine has.
gpu:
	PYTHONPATH=.$${PYTHONPATH:+:$$PYTHONPATH} $(PYTHON) benchmarks/gpu.py $(ARGS)

bench-contractions: $(INSTALLED)
	$(BIN)/python benchmarks/contractions.py $(ARGS)

# Downloads three models.
bench-models: $(INSTALLED)
	$(PIP) transformers
	$(BIN)/python benchmarks/models.py $(ARGS)

# Rewrites the table in docs/reference/other-compilers.md.
compiler-table: $(INSTALLED)
	$(BIN)/python tools/compiler_table.py

bench-startup: $(INSTALLED)
	$(BIN)/python benchmarks/startup.py $(ARGS)

bench-bisection: $(INSTALLED)
	$(BIN)/python benchmarks/bisection.py $(ARGS)

# Installs four libraries into a temporary folder. ARGS may name others: "pyyaml==6.0.2 mistune:workload.py --seed 1"
bench-why: $(INSTALLED)
	$(BIN)/python -m benchmarks.why $(ARGS)

# ARGS may name outside data: --labelled SERIES.jsonl --histories FOLDER
bench-detection: $(INSTALLED)
	$(BIN)/python benchmarks/detection.py $(ARGS)

# Takes about an hour, on an idle machine. It goes on where it was stopped.
bench-checks: $(INSTALLED)
	$(BIN)/python benchmarks/checks.py $(ARGS)

# Needs Chromium. ARGS="--store FILE" keeps the generated store for the next time.
bench-dashboard: $(INSTALLED)
	$(BIN)/python benchmarks/dashboard.py $(ARGS)

# Linux only. ARGS may name parts: kills writers faults fuzz scale
stress: $(INSTALLED)
	$(BIN)/python -m benchmarks.stress $(ARGS)

# Checks 350 generated pull requests, where `make test-all` takes a slice.
check-grid: $(INSTALLED)
	PERFBOARD_GRID=350 $(PYTEST) tests/runner/check/test_grid.py $(ARGS)

# The plugin's and the check's tests, with the oldest pytest and pytest-benchmark that pyproject.toml accepts.
test-lowest: $(INSTALLED)
	$(BIN)/python tools/lowest_versions.py $(ARGS)

# The Python and shell examples of the last release's manual, on this checkout.
test-released: $(INSTALLED)
	@if git cat-file -e $(RELEASED) 2>/dev/null; \
	then set -x; PERFBOARD_MANUAL=$(RELEASED) $(PYTEST) tests/docs/test_examples.py tests/docs/test_shell.py $(ARGS); \
	else echo "test-released: NOT RUN, because this copy lacks commit $(RELEASED); fetch its history"; fi

# The property tests, on twenty times as many programs.
fuzz: $(INSTALLED)
	PERFBOARD_TEST_SCALE=20 $(PYTEST) tests/compiler/test_properties.py tests/plugins/importers/test_damage.py

# Every function in docs/reference/ops.md, on every OpInfo sample and on extreme values. `make test` takes a slice.
opinfo: $(INSTALLED)
	PERFBOARD_OPINFO=all $(PYTEST) tests/compiler/frontend/lowerings/test_opinfo.py tests/compiler/frontend/lowerings/test_extremes.py
