# Each target sets up what it needs, in environments of its own beside this file.
PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
BIN13 := $(CURDIR)/.venv-cuda13/bin
export PIP_DISABLE_PIP_VERSION_CHECK := 1

NATIVE := setup.py $(shell find renom_like -name '*.pyx' -o -name '*.px[di]' -o -name '*.h' -o -name '*.cpp')
HAS_GPU := $(shell nvidia-smi -L 2>/dev/null | grep -q GPU && echo yes)
# Afterwards, the real cuDNN plans each graph that the tests built, and the real NVRTC compiles
# each of their kernels for the architectures beside the simulated sm_90.
SIMULATE := -m tests.cudasim --devices 2 --plan-graphs --architectures 75,80,120
PYTEST := -m pytest -q -rfEs -n auto --maxprocesses 8 --dist worksteal

.PHONY: compare-keras compare-timm demo test test-full test-cuda13 test-asan test-gpu test-install lint bench bench-convolutions bench-scaling bench-counts bench-gpu clean

demo: .venv/demo.stamp .venv/build.stamp
	$(BIN)/python examples/digits.py

test: .venv/test.stamp .venv/build.stamp
	$(BIN)/python $(SIMULATE) $(BIN)/python $(PYTEST)

test-full: test test-cuda13
	$(BIN)/python $(SIMULATE) $(BIN)/python $(PYTEST) --full -m full

test-cuda13: .venv-cuda13/test.stamp .venv/build.stamp
	$(BIN13)/python $(SIMULATE) $(BIN13)/python $(PYTEST) tests/judges tests/ops/test_table.py tests/test_check.py

# The CPU kernels' tests under AddressSanitizer, in a copy of the library that is built apart.
SANITIZED := build/asan/library
runtime = $(shell $(CXX) -print-file-name=$(1))
test-asan: .venv/test.stamp .venv/build.stamp
	CPPFLAGS=-fsanitize=address LDFLAGS=-fsanitize=address \
		$(BIN)/python setup.py -q build --build-base build/asan --build-lib $(SANITIZED) --parallel 8
	rm -rf $(SANITIZED)/tests
	cp -R tests pyproject.toml $(SANITIZED)
	cd $(SANITIZED) && LD_PRELOAD="$(call runtime,libasan.so) $(call runtime,libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 PYTHONPATH= RENOM_DEVICE=cpu \
		$(BIN)/python -m pytest -q --capture=sys --confcutdir tests/cpu tests/cpu

# Installs from an sdist, a wheel and a git URL, into environments outside the checkout.
test-install:
	$(PYTHON) -m tests.install $(OPTIONS)

lint: .venv/test.stamp
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	PATH="$(BIN):$$PATH" cython-lint $(filter %.pyx %.pxd,$(NATIVE))
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

bench: .venv/build.stamp .venv-peers/peers.stamp
	$(BIN)/python -m benchmarks.training --peer-python .venv-peers/bin/python $(OPTIONS) $(WORKLOADS)

# Downloads two pretrained ResNets, and compares our logits with timm's.
compare-timm: .venv/test.stamp .venv/build.stamp .venv-peers/peers.stamp
	$(BIN)/python -m benchmarks.pretrained --peer-python .venv-peers/bin/python

# Runs tests/keras/cases on real Keras and on ours, and records Keras's numbers for `make test`.
compare-keras: .venv/build.stamp .venv-peers/peers.stamp
	$(BIN)/python -m tests.keras.compare --peer-python .venv-peers/bin/python $(CASES)

bench-convolutions: .venv/build.stamp .venv-peers/peers.stamp
	$(BIN)/python -m benchmarks.inference --peer-python .venv-peers/bin/python $(OPTIONS)
	$(BIN)/python -m benchmarks.convolutions --peer-python .venv-peers/bin/python $(OPTIONS)

bench-scaling: .venv/test.stamp .venv/build.stamp
	$(BIN)/python -m benchmarks.scaling $(OPTIONS)

bench-counts: .venv/test.stamp .venv/build.stamp
	$(BIN)/python -m benchmarks.counts $(OPTIONS) $(WORKLOADS)
	$(BIN)/python -m tests.cudasim $(BIN)/python -m benchmarks.traffic

# A GPU machine often has no network. If $(PYTHON) has all that these two targets need, they use
# it as it is and install nothing.
installed = $(shell $(PYTHON) -c 'import Cython, h5py, ml_dtypes, numpy, nvidia.cudnn, setuptools, tqdm, $(1)' 2>/dev/null && echo yes)
COMMA := ,
BUILD_IN_PLACE = setup.py -q build_ext --inplace --parallel 8

test-gpu:
ifeq ($(if $(filter test-gpu,$(MAKECMDGOALS)),$(call installed,pytest$(COMMA)scipy$(COMMA)sklearn)),yes)
	$(PYTHON) $(BUILD_IN_PLACE)
	$(PYTHON) -m tests.on_real_gpu
else
	$(MAKE) .venv/test.stamp .venv/build.stamp
	$(BIN)/python -m tests.on_real_gpu
endif

bench-gpu:
ifeq ($(if $(filter bench-gpu,$(MAKECMDGOALS)),$(call installed,torch)),yes)
	$(PYTHON) $(BUILD_IN_PLACE)
	$(PYTHON) -m benchmarks.training --gpu $(OPTIONS) $(WORKLOADS)
else
	$(MAKE) .venv/demo.stamp .venv/build.stamp .venv-peers/peers.stamp
	$(BIN)/python -m benchmarks.training --gpu --peer-python .venv-peers/bin/python $(OPTIONS) $(WORKLOADS)
endif

clean:
	rm -rf build .venv .venv-cuda13 .venv-peers
	find renom_like -name '*.so' -delete

%/pyvenv.cfg:
	$(PYTHON) -m venv $*
.PRECIOUS: %/pyvenv.cfg

# This compiles the modules in place. The other stamps add extras to an installed project.
.venv/build.stamp: .venv/pyvenv.cfg pyproject.toml $(NATIVE)
	$(BIN)/pip install -q -e .
	touch $@

extra = $(1)/python -m tests.requirements $(2) > $@.txt && $(1)/pip install -q -r $@.txt && touch $@

.venv/demo.stamp: .venv/pyvenv.cfg pyproject.toml
	$(call extra,$(BIN),examples $(if $(HAS_GPU),cuda12))

.venv/test.stamp: .venv/pyvenv.cfg pyproject.toml
	$(call extra,$(BIN),test)

# The cuDNN wheels of CUDA 12 and 13 overwrite each other, and PyTorch brings its own.
.venv-cuda13/test.stamp: .venv-cuda13/pyvenv.cfg pyproject.toml
	$(call extra,$(BIN13),test-cuda13)

.venv-peers/peers.stamp: .venv-peers/pyvenv.cfg benchmarks/requirements.txt
	.venv-peers/bin/pip install -q -r benchmarks/requirements.txt
	touch $@
