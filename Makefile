PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

export OPENVINO_TELEMETRY_OPTOUT := 1
export ORT_DISABLE_TELEMETRY := 1
# Hundreds of short processes import the harness; each would compile it anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: bench check peers test test-conda test-devices test-installs lint setup lock torch

# The report is published even when a cell fails; the exit code stays the measurement's.
bench: $(READY)
	@$(BIN)/inferpace run; status=$$?; \
	$(BIN)/inferpace report && exit $$status

# Lint, types and the tests that need no runtime, in under a minute.
check: lint
	$(BIN)/pytest --quiet --numprocesses auto --dist loadgroup -m "scripted and not (real or exhaustive)"

# PyTorch is no dependency, and its tests skip without it. Where the index of its CPU build is out
# of reach, pip's own configuration decides.
TORCH := torch==2.13.0
torch: $(READY)
	$(BIN)/uv pip install --quiet --python $(BIN)/python --torch-backend cpu $(TORCH) || \
		$(BIN)/python -m pip install --quiet $(TORCH)

# Side by side, but for the few that need the machine to themselves.
test: $(READY)
	$(BIN)/pytest --numprocesses 3 --dist loadgroup -m "not alone"
	$(BIN)/pytest -m alone

# The backends that only conda-forge's OpenCV has. Needs micromamba, and 2 GB of disk.
CONDA ?= micromamba
test-conda: $(READY) .conda/bin/python
	INFERPACE_TEST_CONDA=$(CURDIR)/.conda/bin/python $(BIN)/pytest tests/test_parity.py

.conda/bin/python:
	$(CONDA) create --quiet --yes --prefix $(CURDIR)/.conda --override-channels --channel conda-forge \
		python=3.12 opencv=5

# The GPU code paths, on drivers that compute on the CPU. Needs micromamba, Linux and 6 GB of disk.
test-devices: $(READY) .drivers/ready
	INFERPACE_TEST_DRIVERS=$(CURDIR)/.drivers $(BIN)/pytest -rs tests/test_devices.py tests/test_nvidia.py

# Two environments, since the two drivers need different releases of LLVM's libraries.
.drivers/ready:
	$(CONDA) create --quiet --yes --prefix $(CURDIR)/.drivers/vulkan --override-channels \
		--channel conda-forge mesa-lavapipe libvulkan-loader
	$(CONDA) create --quiet --yes --prefix $(CURDIR)/.drivers/opencl --override-channels \
		--channel conda-forge pocl-cpu
	touch $@

# inferpace beside benchmark_app, LoadGen and Polygraphy. Keep the machine idle.
peers: $(READY)
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraint requirements.lock --editable '.[peers]'
	$(BIN)/python -m scripts.peers

# The README's commands, installed from a wheel and from git, on each of these Pythons.
PYTHONS ?= 3.11 3.13
test-installs: $(READY)
	INFERPACE_TEST_PYTHONS="$(PYTHONS)" $(BIN)/pytest tests/test_readme.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

setup: $(READY)

lock: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --extra default-suite --extra sweep --extra dev \
		--no-header \
		--no-annotate --constraint runtimes.txt pyproject.toml --output-file requirements.lock

$(READY): requirements.lock pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode \
		--requirement requirements.lock --editable .
	touch $@

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint requirements.lock uv
