# Each target sets up all that it needs, given Python 3.11 or later.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
EXTRAS = $(shell $(PYTHON) -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["optional-dependencies"], sep=",")')
PEERS_VENV ?= .venv-peers
BENCH_VENV ?= .venv-bench
DOCS_VENV ?= .venv-docs
QUESTION ?= Who supplies the butter?
CONDA_CREATE := micromamba create --quiet --yes --override-channels --channel conda-forge

.PHONY: demo test test-live test-fleet test-peers test-peers-live test-clients test-browser test-web test-tutorial docs servers bench bench-faults bench-replay lint constraints

demo: $(VENV)/.demo ## Ask the embedded model about examples/bakery
	cd examples/bakery && $(BIN)/surefoot run --model local "$(QUESTION)" </dev/null

test: $(VENV)/.dev ## The tests that need no model
	@$(BIN)/python -m compileall -q src  # Under PYTHONDONTWRITEBYTECODE, each process would compile it again.
	$(BIN)/pytest -q -n auto --dist worksteal

test-live: $(VENV)/.dev ## The tests that run a real model
	$(BIN)/pytest -q -m "live and not peers" $(LIVE)

test-peers: $(PEERS_VENV)/.peers ## Other libraries' agents, through the gateway
	$(PEERS_VENV)/bin/pytest -q -m "peers and not live" tests/peers

test-peers-live: $(PEERS_VENV)/.peers ## One of them on the real model
	$(PEERS_VENV)/bin/python -m pip install --quiet --constraint tests/peers/constraints.txt --editable ".[local]"
	$(PEERS_VENV)/bin/pytest -q -m "peers and live" tests/peers

test-clients: $(VENV)/.dev .tools/clients/.installed ## Codex, Claude Code and opencode, through the gateway. Needs Linux
	unshare --map-root-user --net sh -c 'ip link set lo up && $(BIN)/pytest -q -m clients tests/clients'

test-browser: $(VENV)/.dev ## `surefoot ui` in a browser. Needs chromium on PATH
	$(BIN)/pytest -q -m browser tests/ui

test-web: $(VENV)/.dev .tools/web/.installed ## surefoot.web, read by the AI SDK's and AG-UI's own clients. Needs npm
	$(BIN)/pytest -q -m npm tests/web

test-tutorial: $(VENV)/.dev ## The tutorial with its install step, in a new environment
	TEST_INSTALL=1 $(BIN)/pytest -q tests/test_tutorial.py

test-fleet: $(VENV)/.dev ## The tests that start PostgreSQL, Valkey and Temporal
	$(BIN)/pytest -q -m fleet $(FLEET)

# Ollama is kept apart: beside llama.cpp it loads that package's libggml, and crashes.
servers: ## Install the servers for test-live and test-fleet in .tools. Needs micromamba
	$(CONDA_CREATE) --prefix $(abspath .tools/common) postgresql valkey-server temporalio-cli "llama.cpp=*=cpu*"
	$(CONDA_CREATE) --prefix $(abspath .tools/ollama) "ollama=*=cpu*"

bench: $(BENCH_VENV)/.bench ## The harness's cost, beside a hand-written loop and other libraries
	$(BENCH_VENV)/bin/python -m benchmarks.cost --json build/cost.json $(BENCH)
	$(BENCH_VENV)/bin/python -m benchmarks.cost.chart build/cost.json build/cost.svg

bench-faults: $(BENCH_VENV)/.bench ## Eighteen faults, met by Surefoot and by other libraries
	$(BENCH_VENV)/bin/python -m benchmarks.scenarios

bench-replay: $(VENV)/.dev ## Recorded runs of real models, through a default Agent. Skips without them
	$(BIN)/python -m benchmarks.replay $(REPLAY)

# The reference sets its signatures with ruff, which it looks for on PATH.
docs: $(DOCS_VENV)/.docs ## The manual and the API reference, as a site in build/site
	$(DOCS_VENV)/bin/python scripts/build_site.py
	PATH="$(abspath $(DOCS_VENV))/bin:$$PATH" $(DOCS_VENV)/bin/zensical build --clean --strict

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src
	$(BIN)/lint-imports

constraints: $(VENV)/.pip ## Pin the newest versions
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --all-extras --group dev --group docs \
		--no-header --no-annotate --upgrade pyproject.toml --output-file constraints.txt
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --extra gateway --extra local --group bench \
		--no-header --no-annotate --upgrade pyproject.toml --output-file tests/peers/constraints.txt

$(VENV)/.pip:
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 11) and sys.exit("Surefoot needs Python 3.11 or later: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	@touch $@

$(VENV)/.demo: $(VENV)/.pip pyproject.toml constraints.txt
	$(INSTALL) --editable ".[local]"
	@touch $@

$(VENV)/.dev: $(VENV)/.pip pyproject.toml constraints.txt
	$(INSTALL) --editable ".[$(EXTRAS)]" --group dev
	@touch $@

$(DOCS_VENV)/.docs: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(DOCS_VENV)
	$(DOCS_VENV)/bin/python -m pip install --quiet --disable-pip-version-check "pip>=25.1"
	$(DOCS_VENV)/bin/python -m pip install --quiet --no-compile --constraint constraints.txt --group docs
	@touch $@

# The peers pin versions of their own, so they get their own environment.
$(PEERS_VENV)/.peers: pyproject.toml tests/peers/constraints.txt
	$(PYTHON) -m venv $(PEERS_VENV)
	$(PEERS_VENV)/bin/python -m pip install --quiet --disable-pip-version-check "pip>=25.1"
	$(PEERS_VENV)/bin/python -m pip install --quiet --no-compile --constraint tests/peers/constraints.txt \
		--editable ".[gateway]" --group peers
	@touch $@

.tools/%/.installed: tests/%/package.json
	mkdir -p $(@D) && cp $< $(@D)
	npm install --prefix $(@D) --no-audit --no-fund --loglevel error
	@touch $@

$(BENCH_VENV)/.bench: pyproject.toml tests/peers/constraints.txt
	$(PYTHON) -m venv $(BENCH_VENV)
	$(BENCH_VENV)/bin/python -m pip install --quiet --disable-pip-version-check "pip>=25.1"
	$(BENCH_VENV)/bin/python -m pip install --quiet --no-compile --constraint tests/peers/constraints.txt \
		--editable . --group bench
	@touch $@
