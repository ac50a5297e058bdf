PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test quick lint docs bench lock

demo: $(READY)
	$(BIN)/curate demo

test: $(READY)
	$(BIN)/pytest --numprocesses auto --dist worksteal

quick: $(READY)
	$(BIN)/pytest --numprocesses auto --dist worksteal -m "not slow" tests/kernels tests/sources tests/formats \
		tests/engine/test_dataset.py tests/cli/test_docs.py tests/cli/test_pipeline_file.py \
		tests/steps/test_clean.py tests/steps/test_minhash.py tests/steps/test_select.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(READY)
	$(BIN)/python docs/generate.py

bench: $(READY)
	$(BIN)/python -m benchmarks $(ARGS)

$(READY): requirements.lock pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements.lock
	$(BIN)/pip install --quiet --no-deps --editable .
	touch $@

# Needs uv. The CUDA libraries are left out: each build of torch pins its own, and a CPU build has none.
lock:
	echo 'torch==2.13.0' | uv pip compile pyproject.toml --extra models --extra s3 --extra slurm --extra trafilatura --group dev --constraints - \
		--universal --python-version 3.11 --no-header --no-annotate --quiet \
		| grep -vE '^(nvidia-|cuda-|triton)' > requirements.lock
