PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
DEMO := build/demo
CUDA_ENV := build/cuda
GPU_ENV := build/gpu
GPU_EXTRA ?= cuda13
NNRT_SHARED ?= ../shared
FUZZ ?= --seconds 600

.PHONY: demo test check check-cuda check-gpu check-install lint corpora examples fuzz generated proto clean

demo: $(READY)
	$(BIN)/python models/lenet.py $(DEMO)
	$(BIN)/nnrt train $(DEMO)/lenet.nnp -o $(DEMO)/results --overwrite
	$(BIN)/nnrt infer $(DEMO)/results/results.nnp $(DEMO)/mnist/test/000[0-4]_*.png --top 2

test: $(READY)
	$(BIN)/pytest -q -n auto

check: lint corpora examples

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

corpora: $(READY)
	$(BIN)/pytest -q -n auto -m corpus

fuzz: $(READY)
	PYTHONPATH=tests $(BIN)/python -m fuzzing $(FUZZ)

# The commands and examples of the README and docs/.
examples: $(READY)
	$(BIN)/pytest -q -n auto -m docs tests/test_docs.py

# Needs git and the package index. It uses each of Python 3.11 to 3.13 that it finds.
check-install: $(READY)
	$(BIN)/mypy --platform win32 --cache-dir build/mypy-win32
	$(BIN)/mypy --platform darwin --cache-dir build/mypy-darwin
	$(BIN)/python tools/check_install.py

# Needs g++ and no GPU.
check-cuda: $(CUDA_ENV)/.installed
	$(CUDA_ENV)/bin/pytest -q -n auto tests/cuda

# Needs a GPU. Each part runs even if an earlier one fails.
check-gpu: $(GPU_ENV)/.installed
	$(GPU_ENV)/bin/nnrt devices
	status=0; \
	$(GPU_ENV)/bin/pytest -q -n auto --maxprocesses 12 -m "" tests/cuda/real_gpu.py || status=1; \
	for mode in infer train; do \
		$(GPU_ENV)/bin/python $(NNRT_SHARED)/bench/run.py $$mode --ctx cudnn --seeded --quick \
			--engines nnrt,torch --min-geomean 1.5 --min-worst 1.0 || status=1; \
	done; \
	exit $$status

generated: $(READY)
	$(BIN)/python tools/generate.py

# The generator must not be newer than the lower bound on protobuf in pyproject.toml.
proto:
	$(PYTHON) -m venv build/protoc
	build/protoc/bin/pip install --quiet grpcio-tools==1.71.0
	build/protoc/bin/python -m grpc_tools.protoc -Innrt/format=proto --python_out=. --pyi_out=. proto/*.proto

clean:
	rm -rf .venv build

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

# cuDNN is pinned because the description of a device that it plans for changes between releases.
$(CUDA_ENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(CUDA_ENV)
	$(CUDA_ENV)/bin/pip install --quiet --editable . pytest pytest-xdist "cupy-cuda13x>=14.2,<15" \
		nvidia-cuda-nvrtc nvidia-cuda-runtime nvidia-cublas nvidia-cudnn-cu13==9.19.0.56 \
		"nvidia-nccl-cu13>=2.27.7,<3" mpi4py mpich
	touch $@

$(GPU_ENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(GPU_ENV)
	$(GPU_ENV)/bin/pip install --quiet --editable ".[$(GPU_EXTRA)]" pytest pytest-xdist \
		torch onnx onnxscript
	touch $@
