PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo kernels usual-kernels other-kernels quick test test-all test-arm test-hosts clean-hosts lint bench

demo: $(VENV)/.installed
	$(BIN)/python examples/digits.py
	$(BIN)/bregdask tune train.csv --label digit --out results/model.zarr --overwrite --prefect
	$(BIN)/bregdask predict results/model.zarr new.csv --out results/predictions.csv --overwrite --prefect

# Every process of the tests then finds most kernels compiled. The two halves can run side by side.
kernels: usual-kernels other-kernels
usual-kernels: $(VENV)/.with-test
	$(BIN)/python deploy/compile_kernels.py
other-kernels: $(VENV)/.with-test
	$(BIN)/python tests/compile_kernels.py

# Three workers keep two cores busy while tests wait for servers, so BLAS and OpenMP get no threads.
PYTEST := OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 $(BIN)/pytest -n 3 --dist loadgroup --no-loadscope-reorder

quick: $(VENV)/.with-test
	$(PYTEST) -m 'not slow'

test: $(VENV)/.with-test
	$(PYTEST) --durations 25

test-all: $(VENV)/.with-test
	$(PYTEST) --whole-sweeps

# Emulation is slow, so this leaves out the portable kernel and the longest tests.
ARM_TESTS := $(patsubst %,tests/kernels/test_%.py,tiles bounds metrics sketches cells ivf)
test-arm: $(VENV)/.with-test
	tests/arm/run $(BIN)/python tests/arm/emulated.py $(ARM_TESTS) \
		-m 'not slow' -k 'not (avx or blas or few_pairs or leading_components or 1024)'

# It pulls no image. The stand-ins for the public ones, and their programs, are kept for the next run.
HOSTS := BASE_IMAGE=bregdask-test-python S3_IMAGE=bregdask-test-s3 BREGDASK_IMAGE=bregdask-test
test-hosts: $(VENV)/.with-test
	$(HOSTS) tests/hosts/build-images build/hosts $(BIN)/python
	$(HOSTS) PATH="$(CURDIR)/build/hosts/bin:$$PATH" timeout --foreground --signal INT 19m \
		$(BIN)/pytest tests/hosts --exitfirst --durations 0

clean-hosts:
	rm -rf build/hosts
	$(HOSTS) sh -c 'docker rmi $$BREGDASK_IMAGE $$S3_IMAGE $$BASE_IMAGE'

lint: $(VENV)/.with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.with-bench
	$(BIN)/python benchmarks/search.py
	$(BIN)/python benchmarks/recall.py
	$(BIN)/python benchmarks/divergences.py
	$(BIN)/python benchmarks/filters.py patches log-normal
	$(BIN)/python benchmarks/fitted.py
	$(BIN)/python benchmarks/sparse_rows.py
	$(BIN)/python benchmarks/measures.py
	$(BIN)/python benchmarks/engine.py
	$(BIN)/python benchmarks/accuracy.py
	$(BIN)/python benchmarks/boosting.py
	$(BIN)/python benchmarks/mixed.py
	$(BIN)/python benchmarks/columns.py text
	$(BIN)/python benchmarks/columns.py growth
	$(BIN)/python benchmarks/spoiled.py
	$(BIN)/python benchmarks/drift.py 2 4 --search
	$(BIN)/python benchmarks/in_use.py update
	$(BIN)/python benchmarks/in_use.py load
	$(BIN)/python benchmarks/tuning.py
	$(BIN)/python benchmarks/labels.py
	$(BIN)/python benchmarks/cleaning.py
	$(BIN)/python benchmarks/ingest.py
	$(BIN)/python benchmarks/queries.py
	$(BIN)/python benchmarks/scaling.py
	$(BIN)/python benchmarks/projection.py

$(BIN)/python:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "bregdask needs Python 3.11 or later; name one with PYTHON=")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

# With one of the extras.
$(VENV)/.with-%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[$*]'
	touch $@
