PYTHON ?= python3
BIN := .venv/bin
NEED := sh scripts/system-package.sh

.PHONY: run setup test lint pins clean

run: setup
	@exec $(BIN)/picspider serve $(ARGS)

setup: .venv/.installed
	@$(NEED) redis
	@$(NEED) --optional chromium

test: setup .tools/seneca/node_modules
	@$(NEED) chromium tinyproxy microsocks nginx curl
	@$(BIN)/python -m compileall -q picspider
	$(BIN)/pytest -n 3 $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/.installed: requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "picspider needs Python 3.11 or later; name one with: make PYTHON=python3.11")'
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || $(NEED) --force venv
	@echo "Installing picspider into .venv (a minute or so, once)"
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet --no-deps -r requirements.txt -e .
	@touch $@

.venv/.installed-dev: .venv/.installed requirements-dev.txt
	@$(BIN)/pip install --quiet --no-deps -r requirements-dev.txt
	@touch $@

.tools/seneca/node_modules:
	@$(NEED) npm
	@npm install --silent --no-audit --no-fund --ignore-scripts --prefix .tools/seneca seneca@3.38.0

# Rewrites the pins from pyproject.toml. Needs uv.
PIN := uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate
pins:
	$(PIN) pyproject.toml --extra parquet --extra s3 --extra scrapyd --extra test -o requirements.txt
	$(PIN) --group dev -c requirements.txt -o requirements-dev.txt

clean:
	rm -rf .venv .tools build dist *.egg-info
