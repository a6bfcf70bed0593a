PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
DEMO := build/demo

.PHONY: demo test check lint corpora generated proto clean

demo: $(READY)
	$(BIN)/python models/lenet.py $(DEMO)
	$(BIN)/nnrt train $(DEMO)/lenet.nnp -o $(DEMO)/results --overwrite
	$(BIN)/nnrt infer $(DEMO)/results/results.nnp $(DEMO)/mnist/test/000[0-4]_*.png --top 2

test: $(READY)
	$(BIN)/pytest -q -n auto

check: lint corpora

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

corpora: $(READY)
	$(BIN)/pytest -q -n auto -m corpus

generated: $(READY)
	$(BIN)/python tools/generate.py

# The generator's version sets the lower bound on protobuf in pyproject.toml.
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
