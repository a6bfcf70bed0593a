PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
DEMO := build/demo
CUDA_ENV := build/cuda
GPU_KIT := build/gpu-kit
GPU_PYTHON ?= 3.12
GPU_WHEELS ?= "cuda-pathfinder>=1.7" "protobuf>=6.32" "click>=8.2" rich pytest pytest-xdist
NNRT_SHARED ?= ../shared
FUZZ ?= --seconds 600
PEER_PYTHON ?= build/peers/bin/python
BENCH := PEER_PYTHON=$(PEER_PYTHON) $(BIN)/python $(NNRT_SHARED)/bench
ENGINES := --engines nnrt,onnxruntime,openvino,ncnn,torch

.PHONY: demo test test-slow bench check check-cuda check-cuda-slice cuda-environment
.PHONY: gpu-kit check-gpu check-install lint corpora examples fuzz generated proto clean

demo: $(READY)
	$(BIN)/python models/lenet.py $(DEMO)
	$(BIN)/nnrt train $(DEMO)/lenet.nnp -o $(DEMO)/results --overwrite
	$(BIN)/nnrt infer $(DEMO)/results/results.nnp $(DEMO)/mnist/test/000[0-4]_*.png --top 2

test: $(READY)
	$(BIN)/pytest -q -n auto

test-slow: $(READY)
	$(BIN)/pytest -q -n auto -m "slow and not corpus and not docs"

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
# The tools of check-gpu need POSIX signals.
check-install: $(READY)
	$(BIN)/mypy --platform win32 --cache-dir build/mypy-win32 --exclude 'tools/(check_gpu|gpu_timings)'
	$(BIN)/mypy --platform darwin --cache-dir build/mypy-darwin
	$(BIN)/python tools/check_install.py

# Needs g++ and no GPU.
check-cuda: $(CUDA_ENV)/.installed
	$(CUDA_ENV)/bin/pytest -q -n auto -m "" tests/cuda

check-cuda-slice: $(CUDA_ENV)/.installed
	$(CUDA_ENV)/bin/pytest -q -n auto tests/cuda

cuda-environment: $(CUDA_ENV)/.installed

# Gathers what check-gpu needs. Add to GPU_WHEELS any small package that the GPU machine lacks.
gpu-kit:
	rm -rf $(GPU_KIT)
	mkdir -p $(GPU_KIT)/shared/conformance
	cp -R $(NNRT_SHARED)/bench $(GPU_KIT)/shared
	cp -R $(foreach name,functions models training,$(NNRT_SHARED)/conformance/$(name) \
		$(NNRT_SHARED)/conformance/$(name).py) $(GPU_KIT)/shared/conformance
	chmod -R u+w $(GPU_KIT)
	$(PYTHON) -m pip download --quiet --only-binary :all: --dest $(GPU_KIT)/wheels \
		--python-version $(GPU_PYTHON) --platform manylinux2014_x86_64 \
		--platform manylinux_2_28_x86_64 $(GPU_WHEELS)
	du -sh $(GPU_KIT)

# Needs a GPU, the kit, and a Python that has CuPy, cuDNN, PyTorch and nnrt's large dependencies.
check-gpu:
	$(PYTHON) tools/check_gpu.py --kit $(GPU_KIT) $(GPU_FLAGS)

bench: $(READY) $(PEER_PYTHON)
	$(BENCH)/run.py infer $(ENGINES)
	$(BENCH)/run.py train --engines nnrt,torch
	$(BENCH)/run.py start $(ENGINES)
	$(BENCH)/stock.py

generated: $(READY)
	$(BIN)/python tools/generate.py

# The generator must not be newer than the lower bound on protobuf in pyproject.toml.
proto:
	$(PYTHON) -m venv build/protoc
	build/protoc/bin/pip install --quiet grpcio-tools==1.71.0
	build/protoc/bin/python -m grpc_tools.protoc -Innrt/format=proto --python_out=. --pyi_out=. proto/*.proto

include tools/arm.mk tools/windows.mk

clean:
	rm -rf .venv build

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

build/peers/bin/python: | $(NNRT_SHARED)/bench/requirements.txt
	$(PYTHON) -m venv build/peers
	build/peers/bin/pip install --quiet --requirement $| || (rm -r build/peers; false)

# cuDNN is pinned because the description of a device that it plans for changes between releases.
$(CUDA_ENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(CUDA_ENV)
	$(CUDA_ENV)/bin/pip install --quiet --editable . pytest pytest-xdist "cupy-cuda13x>=14.2,<15" \
		nvidia-cuda-nvrtc nvidia-cuda-runtime nvidia-cublas nvidia-cudnn-cu13==9.19.0.56 \
		"cuda-pathfinder>=1.7" "nvidia-nccl-cu13>=2.27.7,<3" mpi4py mpich
	touch $@
