# make train   set up, then teach the quadruped to walk (ARGS="robot=go1" adds overrides)
# make test    set up, then run the tests
PYTHON ?= python3
# On a machine with an NVIDIA GPU: make train EXTRAS=cuda,warp
EXTRAS ?= viewer
comma := ,
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
USER_SETUP := .venv/.with-$(subst $(comma),-,$(EXTRAS))
TEST_EXTRAS := dev,warp,viewer,tensorboard,wandb,gymnasium,playground,search
PYTEST := $(BIN)/python -m pytest --numprocesses 2 --dist loadgroup

.PHONY: train test test-slow test-floors lint constraints

train: $(USER_SETUP)
	$(BIN)/python -m rlpipe task=walking $(ARGS)

test: .venv/.for-tests
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: .venv/.for-tests .venv/mujoco-3.3
	$(PYTEST) -m slow $(ARGS)

# The tests that reach each library, with the lowest versions that pyproject.toml allows. Needs uv.
FLOORS ?= .venv/floors
FLOOR_TESTS ?= tests/test_optional_calls.py tests/test_api.py tests/config tests/runs tests/tracking tests/render \
	tests/cli tests/scene/test_build.py tests/scene/test_clips.py tests/search/test_search.py
test-floors:
	uv venv --quiet --clear --python 3.11 $(FLOORS)
	uv pip install --quiet --python $(FLOORS) --resolution lowest-direct --only-binary :all: \
		--no-binary antlr4-python3-runtime --requirement pyproject.toml \
		--extra $(subst $(comma), --extra ,$(subst dev$(comma),,$(TEST_EXTRAS)))
	uv pip install --quiet --python $(FLOORS) --no-deps --editable .
	uv pip install --quiet --python $(FLOORS) pytest pytest-xdist hypothesis
	$(FLOORS)/bin/python -m pytest $(FLOOR_TESTS) $(ARGS)

lint: .venv/.for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Pins that still fit are kept. To renew them all: make constraints ARGS=--upgrade
constraints:
	uv pip compile --quiet --universal --python-version 3.11 --no-annotate $(ARGS) \
		--custom-compile-command 'make constraints' --output-file constraints.txt \
		--extra $(subst $(comma), --extra ,$(TEST_EXTRAS)) pyproject.toml

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(None if (3, 11) <= sys.version_info < (3, 14) else "rlpipe needs Python 3.11 to 3.13. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

# Exports must load in it too.
.venv/mujoco-3.3: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-deps --target $@ mujoco==3.3.0

$(USER_SETUP): pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing rlpipe into .venv; this takes a minute or two."
	$(INSTALL) '.[$(EXTRAS)]'
	touch $@

.venv/.for-tests: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing rlpipe and its test tools into .venv; this takes a minute or two."
	$(INSTALL) '.[$(TEST_EXTRAS)]'
	touch $@
