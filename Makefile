# Each target makes .venv and installs what it needs. With an NVIDIA driver, that includes RAPIDS.
PYTHON ?= $(shell for p in python3 python3.12 python3.11; do \
	$$p -c 'import sys; sys.exit(sys.version_info[:2] not in ((3, 11), (3, 12)))' 2>/dev/null \
	&& echo $$p && break; done)
ifeq ($(origin GPU),undefined)
GPU := $(shell sh infra/gpu-extra.sh)
endif
# Tests start many processes, and each would compile the package anew.
unexport PYTHONDONTWRITEBYTECODE
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PYTEST := $(BIN)/python -m pytest $(if $(GPU),--require-gpu)
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo --non-interactive)
comma := ,

.PHONY: demo test test-ops test-ui test-publishing postgresql lint docs check-infra

demo: .venv/run-$(GPU)
	$(BIN)/spillflow demo

test: .venv/dev-$(GPU)
	$(PYTEST) -n 2 -m "not ops"

# Real servers, workers and kills.
test-ops: .venv/dev-$(GPU) postgresql
	$(PYTEST) -n 2 -m "ops and not browser"

# The publishing state machine, for 10,000 moves, and a kill at every step of a run.
test-publishing: .venv/dev-$(GPU) postgresql
	SPILLFLOW_TEST_MOVES=10000 $(PYTEST) -n 2 -rP --show-capture=stdout \
		tests/sinks/test_state_machine.py tests/operations/test_kills.py

# The tests start a server of their own, so they need only its programs.
postgresql:
	@command -v initdb >/dev/null || ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 || { \
		$(AS_ROOT) apt-get update --quiet=2 && $(AS_ROOT) env DEBIAN_FRONTEND=noninteractive \
		apt-get install --quiet=2 --no-install-recommends postgresql; }

# Needs chromium on PATH.
test-ui: .venv/dev-$(GPU)
	$(PYTEST) -m browser

lint: .venv/dev-$(GPU)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

# Rewrites the pages that are generated from the code.
docs: .venv/dev-$(GPU)
	$(BIN)/python -m spillflow.config.reference > docs/config.md
	$(BIN)/python -m spillflow.quality.reference > docs/expectations.md
	$(BIN)/python -m spillflow.ops.reference > docs/operators.md
	$(BIN)/python -m spillflow.expr.reference > docs/functions.md

# Needs docker-compose and Node.js, but no Docker engine.
check-infra: .venv/dev-$(GPU)
	POSTGRES_PASSWORD=unused docker-compose --file infra/compose.yaml config --quiet
	npx --yes dockerfile-utils lint infra/Dockerfile
	$(PYTEST) tests/test_infra.py

$(BIN)/python:
	$(if $(PYTHON),,$(error Spillflow needs Python 3.11 or 3.12 on PATH; or pass PYTHON=...))
	$(PYTHON) -m venv .venv

.venv/run-$(GPU): pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable ".$(if $(GPU),[$(GPU)])"
	touch $@

.venv/dev-$(GPU): pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable ".[dev$(if $(GPU),$(comma)$(GPU))]"
	touch $@ .venv/run-$(GPU)
