# Checks on an emulated 64-bit Arm processor. They say nothing of speed.
# Set ARM_PYTHON to an Arm Python that has pytest-xdist, or one is made, which needs Debian 12.
ARM_PYTHON ?= $(CURDIR)/build/arm/python
ARM_PATH := build/arm-path
ARM_PYTEST = PYTHONPATH="$(CURDIR)/$(ARM_PATH)" NNRT_SHARED="$(NNRT_SHARED)" "$(ARM_PYTHON)" -m pytest -q

ARM_INTEGERS := 'tests/backends/test_cpu_integers.py::test_products_are_exact[host-0]'
ARM_SLICE := $(ARM_INTEGERS) $(addprefix tests/backends/test_cpu_, \
	'kernels.py::test_convolutions[0]' \
	'kernels.py::test_winograd_convolutions[0]' \
	'attention.py::test_random_shapes_and_masks[0]' \
	'integers.py::test_a_quantized_network_runs_at_any_size[0]' \
	'free_sizes.py::test_a_random_network_at_random_sizes[images-0]')

.PHONY: check-arm check-arm-slice

# The kernels' tests, slow ones too, and the function corpus if NNRT_SHARED has it. A Cortex-A72,
# as in the Raspberry Pi 4, lacks the N1's dot product of bytes and its atomics, so it repeats those.
# qemu 7.2 aborts when the forked child of any program with threads starts a thread.
check-arm: $(ARM_PYTHON) | $(ARM_PATH)
	QEMU_CPU=neoverse-n1 $(ARM_PYTEST) -n auto -m "" tests/backends tests/test_corpora.py::test_function \
		--ignore tests/backends/test_cpu_amx.py --ignore tests/backends/test_gpu_plans.py \
		-k "not (test_function and numpy) and not survive_a_fork"
	QEMU_CPU=cortex-a72 $(ARM_PYTEST) -n auto -m "" tests/backends/test_cpu_integers.py \
		tests/backends/test_cpu_runtime.py -k "not survive_a_fork"

check-arm-slice: $(ARM_PYTHON) | $(ARM_PATH)
	QEMU_CPU=neoverse-n1 $(ARM_PYTEST) -m "" $(ARM_SLICE)
	QEMU_CPU=cortex-a72 $(ARM_PYTEST) -m "" $(ARM_INTEGERS)

$(CURDIR)/build/arm/python: pyproject.toml tools/arm_python.sh
	PYTHON="$(PYTHON)" tools/arm_python.sh build/arm

# The working tree under the names that it is installed by.
$(ARM_PATH):
	mkdir -p $@
	ln -s ../../nnrt $@/nnrt
	ln -s ../../cli $@/nnrt_cli
