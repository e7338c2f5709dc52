PYTHON ?= python3
BIN := .venv/bin
SOURCES := setup.py pyproject.toml rtsim/_engine/_kernels.pyx $(wildcard csrc/*.[ch] csrc/*/*.h)

.PHONY: demo test lint bench bench-peers clean

demo: .venv/built
	$(BIN)/rtsim demo

test: .venv/dev .venv/built
	$(BIN)/pytest

lint: .venv/dev .venv/built
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PATH="$(CURDIR)/$(BIN):$$PATH" cython-lint rtsim/_engine/_kernels.pyx
	$(BIN)/lint-imports

bench: .venv/dev .venv/built
	$(BIN)/pytest benches $(ARGS)

bench-peers: .venv-peers/built
	.venv-peers/bin/python -m benches $(ARGS)

clean:
	rm -rf .venv .venv-peers build rtsim.egg-info rtsim/_engine/*.so

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/built: $(SOURCES) | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/built

# Without --prefer-binary, pip would try to build heyoka's newest release.
.venv-peers/built: $(SOURCES)
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --prefer-binary --editable '.[peers]'
	touch $@
