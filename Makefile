PYTHON ?= python3
# Relative, since a target cannot hold the spaces that the checkout's path may have.
VENV := .venv
export PATH := $(CURDIR)/$(VENV)/bin:$(PATH)
# With its default shell, an old make looks for commands without the PATH above.
SHELL := bash
PIP := $(VENV)/bin/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
TOOLS := python -m tests.support.programs
STARTED_TESTS := .cache/started-tests.log

.PHONY: run tools test test-full test-cluster chaos bench lint format protos

run: $(VENV)/.runtime
	@exec scripts/tour.sh

tools: $(VENV)/.dev
	$(TOOLS) codex grpcurl

test: tools
	pytest --numprocesses 2 --dist worksteal -m "not slow"

test-full: $(VENV)/.dev
	$(TOOLS) claude codex gemini opencode grpcurl typescript newest-python oldest-git oldest-sqlite
	$(TOOLS) axe geckodriver git-lfs gitea husky husky-8 lefthook newest-git pnpm pre-commit srt uv
	$(TOOLS) copilot qwen vibe
	rm -f $(STARTED_TESTS)
	tests/support/confine.sh tests/support/full_suite.sh --log-starts=$(STARTED_TESTS) -k '$(ONLY)'

test-cluster: $(VENV)/.dev
	pytest tests/cluster -k '$(ONLY)'

chaos: $(VENV)/.dev
	python -m tests.chaos $(ARGS)

bench: $(VENV)/.dev
	python -m tests.benchmarks $(ONLY)

lint: $(VENV)/.dev
	ruff check
	ruff format --check
	mypy
	lint-imports
	rm -f .cache/openapi.json
	scripts/protos.sh .cache/protos
	python scripts/openapi.py same protos/openapi.json .cache/openapi.json
	diff -r -x __pycache__ .cache/protos/shiftboss protos/generated/shiftboss \
	  || { echo "The stubs are out of date: run make protos."; exit 1; }
	buf lint protos
	test ! -e protos/released.binpb || buf breaking protos --against protos/released.binpb
	test ! -e protos/released.json \
	  || python scripts/openapi.py compatible protos/released.json protos/openapi.json

format: $(VENV)/.dev
	ruff check --fix-only
	ruff format

protos: $(VENV)/.dev
	scripts/protos.sh protos/generated

$(VENV)/bin/pip:
	@scripts/venv.sh '$(PYTHON)' $(VENV)

$(VENV)/.runtime: pyproject.toml constraints.txt | $(VENV)/bin/pip
	$(PIP) --editable .
	touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(VENV)/bin/pip
	$(PIP) --editable '.[dev]'
	touch $@
