PYTHON ?= python3
BIN := .venv/bin
SOURCES := setup.py pyproject.toml $(wildcard rtsim/_engine/*.pyx csrc/*.[ch] csrc/*/*.[ch])

SECONDS ?= 60
CORE := make --silent --jobs 2 --directory tests/core
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all
# With a process on each core, BLAS's own threads would only wait for each other.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

.PHONY: demo test lint docs bench bench-peers bench-gpu clean
.PHONY: sanitize sanitize-core fuzz test-oldest test-neon test-packages

demo: .venv/built
	$(BIN)/rtsim demo

test: .venv/dev .venv/built
	$(CORE)
	$(PYTEST) $(ARGS)

lint: .venv/dev .venv/built
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PATH="$(CURDIR)/$(BIN):$$PATH" cython-lint rtsim/_engine/*.pyx
	$(BIN)/lint-imports

docs: .venv/dev .venv/built
	$(BIN)/mkdocs build

bench: .venv/dev .venv/built
	$(BIN)/pytest benches $(ARGS)

bench-peers: .venv-peers/built build/old-jax
	.venv-peers/bin/python -m benches $(ARGS)

bench-gpu: .venv-peers/built
	.venv-peers/bin/pip install --quiet --editable '.[cuda]' 'jax[cuda13]'
	.venv-peers/bin/python -m benches.on_gpu $(ARGS)

sanitize-core:
	$(CORE) OUT=$(CURDIR)/build/core-address EXTRA="-Og $(SANITIZERS)"
	$(CORE) OUT=$(CURDIR)/build/core-thread EXTRA="-Og -fsanitize=thread"

# Python never frees some of its memory, so only sanitize-core looks for leaks. PYTHONPATH makes
# the tests, and the processes that they start, import the sanitized build. The searches for proofs
# make many large arrays, which take minutes under the sanitizer's allocator.
sanitize: sanitize-core .venv/dev
	RTSIM_CFLAGS="-O1 -g1 $(SANITIZERS)" LDFLAGS="$(SANITIZERS)" $(BIN)/python setup.py --quiet \
		build --build-base build/sanitized --build-lib build/sanitized/lib
	PYTHONSAFEPATH=1 PYTHONPATH=$(CURDIR)/build/sanitized/lib:$(CURDIR) \
		ASAN_OPTIONS=detect_leaks=0:malloc_context_size=2 \
		LD_PRELOAD="$$(gcc -print-file-name=libasan.so) $$(gcc -print-file-name=libstdc++.so)" \
		$(PYTEST) -o pythonpath= --capture sys -m "not unsanitized" \
		--ignore tests/proofs/test_certify.py --ignore tests/proofs/test_soundness.py \
		--deselect tests/stability/test_study.py::test_cases $(ARGS)

fuzz: .venv/dev .venv/built
	$(BIN)/pip install --quiet atheris
	for reader in model description onnx graph checkpoint table study; do \
		$(BIN)/python -m fuzz $$reader -max_total_time=$(SECONDS) || exit; done

# The oldest series of each dependency and extra goes before the installed one on the path.
test-oldest: .venv/dev .venv/built
	sed -n '/^dependencies/,/^peers/s/^[^#]*"\(.*\)>=\([0-9.]*\)".*/\1==\2.*/p' pyproject.toml | \
		$(BIN)/pip install --quiet --upgrade --target build/oldest --requirement /dev/stdin
	PYTHONPATH=$(CURDIR)/build/oldest $(PYTEST) -W ignore::DeprecationWarning $(ARGS)

test-neon:
	$(CORE) OUT=$(CURDIR)/build/core-neon CC=aarch64-linux-gnu-gcc EXTRA="-O2 -static" RUN=qemu-aarch64

test-packages: .venv/dev
	PYTHON=$(PYTHON) tools/test_packages.sh

clean:
	rm -rf .venv .venv-peers build rtsim.egg-info rtsim/_engine/*.so

$(BIN)/python:
	$(PYTHON) -m venv .venv

csrc/function_list.h: rtsim/_graph/functions.py
	$(PYTHON) tools/list_functions.py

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

# This release is the faster on small loops. It goes before the installed one on the path.
build/old-jax: | .venv-peers/built
	.venv-peers/bin/pip install --quiet --no-deps --target $@ jax==0.4.31 jaxlib==0.4.31
