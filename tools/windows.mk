# The tests in a Windows Python under Wine. tools/wine.py makes one, unless WINDOWS_PYTHON is set.
WINDOWS_PYTEST = $(BIN)/python tools/wine.py -m pytest -q -p no:cacheprovider

.PHONY: check-windows check-windows-slice

# Under Wine, Graphviz crashes in a process that has imported ONNX Runtime.
check-windows: $(READY)
	$(WINDOWS_PYTEST) tests/tasks/test_draw.py -m ""
	$(WINDOWS_PYTEST) -n auto -m "not corpus and not docs" --ignore tests/tasks/test_draw.py

# What touches the system most: open files, locks, code pages, threads, the cache and kernels.
check-windows-slice: $(READY)
	$(WINDOWS_PYTEST) tests/base/test_other_systems.py tests/backends/test_cpu_runtime.py
