PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test test-agents real-model lint dev reference

demo: .venv/base
	$(BIN)/proctor demo
	@echo "To have \`proctor\` on your PATH in this shell, run: . $(BIN)/activate"

dev: .venv/dev

test: .venv/dev
	$(BIN)/pytest --numprocesses auto --dist loadgroup $(ARGS)

test-agents: .venv/dev
	$(BIN)/proctor agents install claude-code codex gemini-cli pi oh-my-pi opencode mini-swe-agent
	PROCTOR_ALL_AGENTS=1 $(BIN)/pytest --numprocesses auto tests/agents tests/scored/test_resume.py $(ARGS)

real-model: .venv/base
	$(PIP) huggingface_hub numpy
	$(BIN)/python scripts/granite.py

reference: .venv/dev
	$(BIN)/python scripts/reference.py

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/base: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Proctor needs Python 3.11 or later. Name one: make PYTHON=python3.13")'
	$(PYTHON) -m venv .venv
	$(PIP) --editable .
	touch $@

.venv/dev: .venv/base
	$(PIP) --editable '.[dev]'
	@# Proctor uses none of the many libraries that these ask for.
	$(PIP) --no-deps swebench swesmith
	touch $@
