PYTHON_VERSION := $(shell cat .python-version)
BIN := .venv/bin
EXTRA := .venv/extra
# With two workers on two cores, BLAS threads only spin.
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile --no-loadscope-reorder

# An environment of another Python version, or one whose interpreter is gone, is rebuilt.
VENV_VERSION := $(shell $(BIN)/python -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null)
ifneq ($(VENV_VERSION),$(PYTHON_VERSION))
REBUILD := force
endif

.PHONY: quickstart check test test-extra lint docs force

quickstart: .venv/installed
	$(BIN)/qnngp run configs/quickstart.yaml --out runs/quickstart

check: lint
	$(PYTEST) -m "not slow" tests

test: .venv/installed-test
	$(PYTEST)

# pennylane-qiskit pins an older IBM client, so it gets an environment of its own.
test-extra: $(EXTRA)/installed
	$(EXTRA)/bin/pytest -q tests/beside_pennylane_qiskit.py

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

docs: .venv/installed-docs
	$(BIN)/sphinx-build -q -W --keep-going -c docs . build/site

# Uses $(PYTHON) if it is set, else the first interpreter of the right version on PATH, else uv.
.venv/created: $(REBUILD)
	@for python in $(or $(PYTHON),python$(PYTHON_VERSION) python3 python); do \
	  if "$$python" -V 2>/dev/null | grep -q '^Python $(PYTHON_VERSION)\.'; then exec "$$python" -m venv --clear .venv; fi; \
	done; \
	if [ -z "$(PYTHON)" ] && command -v uv >/dev/null; then exec uv venv -q --clear --seed --python $(PYTHON_VERSION) .venv; fi; \
	echo "Python $(PYTHON_VERSION) was not found$(if $(PYTHON), at PYTHON=$(PYTHON)): install it from python.org, or install uv, which downloads it." >&2; \
	exit 1
	@touch $@

.venv/installed: pyproject.toml .venv/created
	$(BIN)/pip install -q -e . --group ibm
	$(BIN)/python -m qnngp_pl.precompile
	@touch $@

.venv/installed-%: .venv/installed
	$(BIN)/pip install -q --group $*
	@touch $@

$(EXTRA)/installed: pyproject.toml .venv/created
	$(BIN)/python -m venv --clear $(EXTRA)
	$(EXTRA)/bin/pip install -q -e '.[pennylane-qiskit]' --group test-runner
	@touch $@
