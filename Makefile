# Every target sets up .venv first, from the versions in constraints.txt.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt
# More arguments for pytest, as in: make test ARGS="-k capture"
ARGS ?=
# uv compiles nothing as it installs. Without cached bytecode, every process would compile JAX again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: docs frontend lint-frontend demo lab test lint format test-browser test-cluster test-hosts test-ray test-install test-gpu test-differential test-newest bench constraints setup

demo: .venv/.gallery
	@mkdir -p build
	@JAXTRAIN_VIEW=text $(BIN)/python scripts/demo.py notebooks/mnist.ipynb build/mnist.ipynb

lab: .venv/.gallery
	PATH="$(CURDIR)/$(BIN):$$PATH" jupyter lab notebooks/index.ipynb

# Many tests wait for a job, so it takes three at once to keep two cores busy.
test: .venv/.dev
	JAXTRAIN_TEST_OTHER_PYTHON="$$(scripts/other-python.sh || true)" $(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Changing frontend/ needs Node.js 20. What is built from it is committed, so nothing else does.
BUILT := frontend/labextension jaxtrain_nb/notebook/static

frontend: frontend/node_modules/.package-lock.json
	cd frontend && npm run --silent format && npm run --silent build

lint-frontend: frontend/node_modules/.package-lock.json
	cd frontend && npm run --silent lint && npm run --silent build
	@! grep -n '"resolved"' frontend/package-lock.json
	@git diff --stat --exit-code -- $(BUILT) && ! git ls-files --others $(BUILT) | grep . || \
		{ echo "The built files did not match frontend/src. They do now: commit them."; exit 1; }

frontend/node_modules/.package-lock.json: frontend/package-lock.json
	cd frontend && npm ci --ignore-scripts --no-audit --no-fund --loglevel error

format: .venv/.dev
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

test-browser test-cluster test-hosts test-ray test-install test-gpu: test-%: .venv/.dev
	tests/$*/run.sh $(ARGS)

# As in: make test-differential ARGS="--first 2000 --count 500 --workers 4"
test-differential: .venv/.dev
	$(BIN)/python -m tests.variables.differential $(ARGS)

test-newest: $(BIN)/uv .venv/.dev
	scripts/test-newest.sh $(ARGS)

docs: .venv/.docs
	rm -rf build/manual && mkdir -p build/manual
	tar -cf - README.md CHANGELOG.md CONTRIBUTING.md LICENSE docs deploy notebooks/*.ipynb tests/tutorials/with_*.py jaxtrain_nb/protocol/records.py | tar -xf - -C build/manual
	$(BIN)/mkdocs build --quiet
	@echo "The site is in build/site."

# With the ml-dtypes that users get, since its import is a good part of every floor.
bench: .venv/.dev
	$(INSTALL) --editable ".[bench,ray]"
	$(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps --upgrade ml-dtypes
	$(BIN)/python -m benchmarks $(ARGS)

constraints: $(BIN)/uv
	$(BIN)/uv pip compile --quiet pyproject.toml --all-extras --universal --python-version 3.11 \
		--fork-strategy fewest --no-header --no-annotate --output-file constraints.txt $(ARGS)

setup: .venv/.dev

.venv/.gallery .venv/.dev .venv/.docs: .venv/.%: $(BIN)/uv pyproject.toml constraints.txt frontend/labextension/package.json
	@echo "Installing into .venv, which takes about a minute the first time."
	@$(INSTALL) --editable ".[$*]"
	@touch $@

$(BIN)/uv:
	@$(PYTHON) scripts/check_python.py
	$(PYTHON) -m venv .venv
	@$(BIN)/python -m pip install --quiet --disable-pip-version-check uv
