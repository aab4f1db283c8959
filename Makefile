# PYTHON replaces the interpreter of .python-version, and TORCH the torch of uv.lock, in a new .venv.
LOCAL_UV := .venv-uv/bin/uv
UV ?= $(or $(shell command -v uv),$(LOCAL_UV))
BIN := .venv/bin
# Each environment installs the versions of uv.lock, and keeps the packages that a user has added.
SYNC = UV_PROJECT_ENVIRONMENT=$(@D) $(UV) sync --frozen --inexact
SYNC_INPUTS := pyproject.toml setup.py uv.lock .python-version | $(filter $(LOCAL_UV),$(UV))
# The tests' networks are too small to gain from threads, so each core takes tests of its own.
PYTEST = OMP_NUM_THREADS=1 $(<D)/bin/python -m pytest

.PHONY: setup demo test test-3.15 test-fork lint gpu-check

setup: .venv/.ready

$(LOCAL_UV):
	python3 -m venv .venv-uv
	.venv-uv/bin/python -m pip install --disable-pip-version-check --only-binary :all: uv

# An existing .venv keeps a supported interpreter. If uv cannot download the one of .python-version,
# a new .venv takes the default Python.
.venv/.ready: $(SYNC_INPUTS)
	$(BIN)/python -c 'import sys; sys.exit(sys.version_info < (3, 14))' 2>/dev/null \
		|| $(UV) venv --clear $(if $(PYTHON),--python '$(PYTHON)',|| $(UV) venv --clear --python python3)
	$(SYNC) --python .venv
	$(if $(TORCH),$(UV) pip install --python .venv '$(TORCH)')
	touch $@

.venv-3.15/.ready: $(SYNC_INPUTS)
	$(SYNC) --python 3.15
	touch $@

# The maintained fork of MMSegmentation, without this package, which its tests take from the checkout.
.venv-onedl/.ready: $(SYNC_INPUTS)
	$(SYNC) --only-group fork
	touch $@

demo: setup
	$(BIN)/python tools/train.py configs/finetune/demo.py --overwrite
	$(BIN)/python tools/train.py configs/vdfd/demo.py --overwrite \
		--first-task work_dirs/finetune/demo/task_1.pth
	$(BIN)/python tools/compare.py work_dirs/finetune/demo work_dirs/vdfd/demo \
		--out work_dirs/demo-comparison

test: .venv/.ready
	$(PYTEST) --numprocesses auto --dist worksteal

test-3.15: .venv-3.15/.ready
	$(PYTEST) tests/smoke

test-fork: .venv-onedl/.ready
	$(PYTEST) tests/smoke tests/fork

lint: setup
	$(UV) lock --check --python .venv
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

gpu-check: setup
	$(BIN)/python -c 'import torch; torch.cuda.init()'
	$(BIN)/python -m pytest tests/commands/test_gpu.py
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/speed.py iteration --cfg-options compile=True
