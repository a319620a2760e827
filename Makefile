PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile

.PHONY: demo test test-slow test-cluster test-deploy test-image test-flink lint benchmark

demo: $(VENV)/.installed
	$(BIN)/genbags demo --out runs/demo

test: $(VENV)/.installed-dev
	$(PYTEST) -m "not slow and not services"

test-slow: $(VENV)/.installed-dev
	$(PYTEST) -m "(slow or services) and not cluster and not deploy"

# Dask with three workers, two trainers and an S3 server, on loopback. ROWS=4500000 runs Dask at full size.
# TensorFlow's servers listen on every interface, so the trainers get a network namespace of their own.
test-cluster: $(VENV)/.installed-dev $(VENV)/.installed-dask $(VENV)/.installed-s3
	PYTHON=$(BIN)/python .ci/services s3
	CLUSTER_TEST_ROWS=$(ROWS) OMP_NUM_THREADS=1 $(BIN)/pytest -q tests/pipelines/execution/test_dask.py
	PYTHON=$(BIN)/python OMP_NUM_THREADS=1 .ci/isolated $(BIN)/pytest -q -rs tests/pipelines/stages/test_workers.py

# The manifests on a Kubernetes API server, the DAG under Airflow, Prism, a Flink job's cancellation and MLflow's
# server, in a network namespace. The programs are kept in ~/.cache/genbags, or in GENBAGS_CACHE.
test-deploy: $(VENV)/.installed-dev $(VENV)/.installed-mlflow
	PYTHON=$(BIN)/python .ci/services kubernetes airflow prism flink
	PYTHON=$(BIN)/python OMP_NUM_THREADS=1 .ci/isolated $(BIN)/pytest -q -rs -m deploy tests/deploy

# Outside CI, since it needs root, buildah and debootstrap.
test-image: $(VENV)/.installed-dev
	PYTHON=$(BIN)/python .ci/image

# Where Maven does not serve Beam's Flink job server, the test falls back on the portable job service.
test-flink: $(VENV)/.installed-dev
	-PYTHON=$(BIN)/python deploy/flink/cluster.sh fetch
	$(BIN)/pytest -q -rs tests/pipelines/execution/test_flink.py

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/.installed-benchmarks
	$(BIN)/python -m benchmarks.speed

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: setup.py constraints.txt | $(BIN)/python
	$(INSTALL) .
	@touch $@

$(VENV)/.installed-%: setup.py constraints.txt | $(BIN)/python
	$(INSTALL) ".[$*]"
	@touch $@ $(VENV)/.installed
