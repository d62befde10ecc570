# Each target does its own set-up. It needs a python3 with venv, and Python 3.14 somewhere.
# nutpie and h5py have no builds for 3.15 yet.

BIN := .venv/bin
UV := .venv-uv/bin/uv
CONSTRAINTS := .ci/constraints.txt
INSTALL := $(UV) pip install --quiet --compile-bytecode
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1
PROJECT := --editable . --requirements pyproject.toml --all-extras --group dev

# pyenv's shims reach only the version it has selected, so show uv the others too.
NEW_VENV := PATH="$$PATH$$(for bin in "$${PYENV_ROOT:-$$HOME/.pyenv}"/versions/*/bin; \
	do printf ':%s' "$$bin"; done)" $(UV) venv --quiet --no-project --allow-existing

.PHONY: demo test lint docs notebooks bench setup setup-bench constraints .venv-peer .venv-continuing .venv-scope .venv-droq

demo: setup
	$(BIN)/mops run FrozenLake-v1 --horizon 30 --episodes 3000 --seed 0 --out out/ --overwrite

# A file stays on one worker, so that its tests share their compiled models.
test: setup
	$(ONE_THREAD) $(BIN)/pytest -n 2 --dist loadfile

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# Builds the manual into site/, and runs the examples of its pages, the README and the docstrings.
docs: setup
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict
	$(ONE_THREAD) $(BIN)/pytest -n 2 tests/test_docs.py -m docs
	$(ONE_THREAD) MPLBACKEND=Agg $(BIN)/pytest -n 2 --doctest-modules mops_ppl

# Runs every notebook, two at a time. With SAVE=--inplace it stores their outputs.
notebooks: setup
	ls notebooks/*.ipynb | PATH="$(CURDIR)/$(BIN):$$PATH" $(ONE_THREAD) \
		xargs -P 2 -n 1 jupyter execute $(SAVE)

# Measures beside the peers, and rewrites the figures in docs/benchmarks.md.
bench: setup-bench .venv-peer
	$(ONE_THREAD) $(BIN)/python -m benchmarks $(PARTS)

setup: .venv/.installed

# Adds what only the benchmarks need.
setup-bench: setup
	$(INSTALL) --python .venv --constraints $(CONSTRAINTS) --group bench

# rlberry's PSRL, for the benchmarks. It needs an older Python and an older Gymnasium.
.venv-peer: .venv-peer/.installed

# IMED-RL and PSRL for continuing tasks, for `python -m benchmarks.scale`.
.venv-continuing: | $(UV)
	$(NEW_VENV) --python 3.11 .venv-continuing
	$(INSTALL) --python .venv-continuing statisticalrl-learners==2.2507 numpy scipy

# SCOPE-RL's estimators, for `python -m benchmarks.decisions`.
.venv-scope: | $(UV)
	$(NEW_VENV) --seed --python 3.11 .venv-scope
	.venv-scope/bin/python -m pip install --quiet torch==2.13.0 scope-rl==0.2.1

# DroQ, for `python -m benchmarks.control_peers`.
.venv-droq: | $(UV)
	$(NEW_VENV) --python 3.11 .venv-droq
	$(INSTALL) --python .venv-droq sbx-rl==0.28.0

# Pins the versions now in .venv, and whatever pyproject.toml has gained since.
constraints: | $(BIN)/python $(UV)
	$(INSTALL) --python .venv $(PROJECT)
	$(UV) pip freeze --quiet --python .venv --exclude-editable > .venv/constraints.txt
	mv .venv/constraints.txt $(CONSTRAINTS)

# Run from /, because here .python-version may point pyenv's python3 at a version it lacks.
$(UV):
	cd / && python3 -m venv "$(CURDIR)/.venv-uv"
	.venv-uv/bin/python -m pip install --quiet uv==0.14.1

$(BIN)/python: | $(UV)
	$(NEW_VENV) --python $$(cat .python-version) .venv

.venv/.installed: pyproject.toml $(CONSTRAINTS) | $(BIN)/python $(UV)
	$(INSTALL) --python .venv --constraints $(CONSTRAINTS) $(PROJECT)
	touch $@

.venv-peer/.installed: pyproject.toml | $(UV)
	$(NEW_VENV) --python 3.11 .venv-peer
	$(INSTALL) --python .venv-peer rlberry==0.5.0 gymnasium==0.29.1 numba==0.68.1 --group bench
	touch $@
