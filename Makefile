PYTHON ?= python3
CONDA ?= micromamba
ROUNDS ?= 3
BIN := .venv/bin
# `make UV=uv` installs with uv, in a tenth of the time.
install = $(if $(UV),$(UV) pip install --python $(1)/bin/python,$(1)/bin/pip install) --quiet
VENV = $(PYTHON) -m venv $(if $(UV),--without-pip)
NEED := sh scripts/system-package.sh

.PHONY: run setup test-quick test test-fleet test-long test-tools fleet-tools test-programs bench bench-scale lint wheels pins clean

run: setup
	@exec $(BIN)/picspider serve $(ARGS)

setup: .venv/.installed
	@$(NEED) redis
	@$(NEED) --optional chromium

# The tests that need no server, and no program but Python.
test-quick: .venv/.installed
	$(BIN)/pytest -n 2 --dist worksteal -m "not server and not fleet and not long" $(ARGS)

# Most tests wait for processes, so there are more of them at once than cores.
test: test-tools
	$(BIN)/pytest -n 4 --dist worksteal -m "not fleet and not long" $(ARGS)

# The tests of many machines. SeaweedFS, OpenSearch and old Redises come from conda-forge: 1 GB.
test-fleet: fleet-tools
	$(BIN)/pytest -n 2 --dist loadgroup -m "fleet and not long" $(ARGS)

# The fault drill, and the other tests that take longest.
test-long: fleet-tools .tools/model/.installed
	$(BIN)/pytest -n 2 --dist loadgroup -m long $(ARGS)

test-tools: test-programs .tools/seneca/node_modules .tools/openapi/.installed .tools/datasets/.installed .venv/.compiled

fleet-tools: test-tools .tools/fleet/.installed .tools/redis-6.2 .tools/redis-7.2.4 .venv/.installed-cluster
	@$(NEED) git promtool java tc

test-programs:
	@$(NEED) redis chromium tinyproxy microsocks nginx curl certutil npm cjxl avifenc dnsmasq unzip

# Or each of the tests' processes would compile the same modules.
.venv/.compiled: .venv/.installed
	@PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --collect-only --quiet >/dev/null
	@touch $@

# Each takes up to two hours, on a machine that does nothing else. PICTURES is a folder of photographs.
bench: setup .venv/.installed-cluster
	@test -d "$(PICTURES)" || { echo "Name a folder of photographs: make bench PICTURES=DIR" >&2; exit 1; }
	@$(NEED) chromium nginx nginx-echo dnsmasq nft tc
	@$(BIN)/python -m compileall -q picspider
	$(BIN)/python -m benchmarks.dataset_race --pictures "$(PICTURES)" --rounds $(ROUNDS)
	$(BIN)/python -m benchmarks.rough_race --pictures "$(PICTURES)" --rounds $(ROUNDS)
	$(BIN)/python -m benchmarks.on_ray --pictures "$(PICTURES)" --rounds $(ROUNDS)
	$(BIN)/python -m benchmarks.short_runs
	$(BIN)/python -m benchmarks.side_by_side --pictures "$(PICTURES)" --rounds $(ROUNDS)
	$(BIN)/python -m benchmarks.latency --pictures "$(PICTURES)"
	$(BIN)/python -m benchmarks.long_run --pictures "$(PICTURES)"
	$(BIN)/python -m benchmarks.page_cost
	$(BIN)/python -m benchmarks.product_pages

bench-scale: fleet-tools
	@$(NEED) dnsmasq
	$(BIN)/python -m benchmarks.drill --tasks 20000 --kills 10
	$(BIN)/python -m benchmarks.drill --tasks 200000 --kills 100
	$(BIN)/python -m benchmarks.long_dataset
	$(BIN)/python -m benchmarks.big_plan
	$(BIN)/python -m benchmarks.on_ray --parts 1000
	$(BIN)/python -m benchmarks.duplicates
	$(BIN)/python -m benchmarks.big_batch
	$(BIN)/python -m benchmarks.many_hosts
	$(BIN)/python -m benchmarks.shared_service

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Checks that installing needs no compiler on any platform that picspider supports. Needs uv.
wheels:
	@UV=$(or $(UV),uv) sh scripts/check-wheels.sh

.venv/.installed: requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "picspider needs Python 3.11 or later; name one with: make PYTHON=python3.11")'
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || $(NEED) --force venv
	@echo "Installing picspider into .venv (a minute or so, once)"
	@$(VENV) .venv
	@$(call install,.venv) --no-deps -r requirements.txt -e .
	@touch $@

.venv/.installed-dev: .venv/.installed requirements-dev.txt
	@$(call install,.venv) --no-deps -r requirements-dev.txt
	@touch $@

.venv/.installed-cluster: .venv/.installed-dev requirements-cluster.txt
	@$(call install,.venv) --no-deps -r requirements-cluster.txt
	@touch $@

.tools/seneca/node_modules: | test-programs
	@npm install --silent --no-audit --no-fund --ignore-scripts --prefix .tools/seneca seneca@3.38.0

# Apart, because it needs an older typer than picspider does.
.tools/openapi/.installed:
	@$(VENV) .tools/openapi
	@$(call install,.tools/openapi) openapi-python-client==0.29.1
	@touch $@

# Apart, so that it loads a dataset with none of picspider's libraries to help it.
.tools/datasets/.installed:
	@$(VENV) .tools/datasets
	@$(call install,.tools/datasets) datasets==5.2.0 pillow
	@touch $@

# For the docs' example of a transform, which downloads its model from Hugging Face.
.tools/model/.installed:
	@$(PYTHON) -m venv .tools/model
	@.tools/model/bin/pip install --quiet -e . torch==2.13.0 transformers
	@touch $@

CONDA_CREATE = $(CONDA) create --quiet --yes --override-channels -c conda-forge --prefix
.tools/fleet/.installed:
	@command -v $(CONDA) >/dev/null || { echo "Install micromamba, or name another: make test-fleet CONDA=conda" >&2; exit 1; }
	$(CONDA_CREATE) $(CURDIR)/.tools/fleet seaweedfs=4.18 opensearch=3.5
	@touch $@

.tools/redis-%: | .tools/fleet/.installed
	$(CONDA_CREATE) $(CURDIR)/$@ redis-server=$*

# Rewrites the pins from pyproject.toml. Needs uv.
PIN := uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate
pins:
	$(PIN) pyproject.toml --extra s3 --extra scrapyd --extra similar --extra test -o requirements.txt
	$(PIN) --group dev -c requirements.txt -o requirements-dev.txt
	$(PIN) --group cluster -c requirements.txt -o requirements-cluster.txt

clean:
	rm -rf .venv .tools build dist *.egg-info
