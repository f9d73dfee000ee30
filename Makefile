# Each target sets up what it needs, in environments of its own beside this file.
PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
BIN13 := $(CURDIR)/.venv-cuda13/bin
export PIP_DISABLE_PIP_VERSION_CHECK := 1

NATIVE := setup.py $(shell find renom_like -name '*.pyx' -o -name '*.px[di]' -o -name '*.h' -o -name '*.cpp')
# The CUDA that fits the driver: 13 from 580 on, else 12. It is empty with no GPU.
CUDA := $(shell nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null \
	| awk -F. '/^[0-9]/ { print ($$1 >= 580 ? 13 : 12); exit }')
# The cuDNN wheels of CUDA 12 and 13 overwrite each other, so one that an environment has decides.
cuda_in = $(firstword $(foreach major,13 12,$(if \
	$(wildcard $(1)/lib/*/site-packages/nvidia_cudnn_cu$(major)-*),$(major))))
# Afterwards, the real cuDNN plans each graph that the tests built, and the real NVRTC compiles
# each of their kernels for architectures beside the simulated sm_90. Each of those takes a minute.
ARCHITECTURES := 75
test-full: ARCHITECTURES := 75,80,120
SIMULATE = -m tests.cudasim --devices 2 --plan-graphs --architectures $(ARCHITECTURES)
PYTEST := -m pytest -q -rfEs -n auto --maxprocesses 8 --dist worksteal

.PHONY: compare-keras compare-timm demo test test-full test-cuda13 test-asan test-gpu test-install lint bench bench-convolutions bench-scaling bench-counts bench-gpu bench-gpu-rehearsal clean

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

# A GPU machine often has no network. If $(PYTHON) has what one of these two targets needs, they
# use it as it is and install nothing.
OUR_NEEDS := Cython cuda.pathfinder h5py ml_dtypes numpy nvidia.cudnn setuptools tqdm
has = $(and $(filter $(1),$(MAKECMDGOALS)), \
	$(shell $(PYTHON) -c '$(foreach name,$(OUR_NEEDS) $(2),import $(name);) print("yes")' 2>/dev/null))
BUILD_IN_PLACE := setup.py -q build_ext --inplace --parallel 16
# The pinned environment whose CUDA fits the driver.
PINNED := $(if $(filter 13,$(CUDA)),.venv-cuda13,.venv)

test-gpu:
ifneq ($(call has,test-gpu,scipy sklearn xdist),)
	$(PYTHON) $(BUILD_IN_PLACE)
	$(PYTHON) -m tests.on_real_gpu $(OPTIONS)
else
	$(MAKE) $(PINNED)/test.stamp
	$(PINNED)/bin/python $(BUILD_IN_PLACE)
	$(PINNED)/bin/python -m tests.on_real_gpu $(OPTIONS)
endif

# All contenders run in one environment, so they have the same cuDNN and cuBLAS.
bench-gpu:
ifneq ($(call has,bench-gpu),)
	$(PYTHON) $(BUILD_IN_PLACE)
	$(PYTHON) -m benchmarks.gpu $(OPTIONS) $(WORKLOADS)
else
	@test "$(CUDA)" = 13 || { echo "The pinned PyTorch needs a GPU with driver 580 or newer." \
		"Or set PYTHON to one that has the peers and: $(OUR_NEEDS)"; false; }
	$(MAKE) .venv/build.stamp .venv-peers/gpu.stamp
	.venv-peers/bin/python -m benchmarks.gpu $(OPTIONS) $(WORKLOADS)
endif

# Every contender on every workload, cut down: ours on the simulated device, the peers on the CPU.
bench-gpu-rehearsal: .venv/test.stamp .venv/build.stamp .venv-peers/gpu.stamp
	$(BIN)/python -m tests.cudasim .venv-peers/bin/python -m benchmarks.gpu --rehearse $(OPTIONS) $(WORKLOADS)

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
	$(call extra,$(BIN),examples $(if $(CUDA),cuda$(or $(call cuda_in,.venv),$(CUDA))))

.venv/test.stamp: .venv/pyvenv.cfg pyproject.toml
	$(call extra,$(BIN),$(if $(filter 13,$(call cuda_in,.venv)),test-cuda13,test))

.venv-cuda13/test.stamp: .venv-cuda13/pyvenv.cfg pyproject.toml
	$(call extra,$(BIN13),test-cuda13)

.venv-peers/peers.stamp: .venv-peers/pyvenv.cfg benchmarks/requirements.txt
	.venv-peers/bin/pip install -q -r benchmarks/requirements.txt
	touch $@

# Our own needs beside the peers. On a GPU, the CUDA 13 libraries that PyTorch brings serve all.
.venv-peers/gpu.stamp: .venv-peers/peers.stamp pyproject.toml
	$(if $(CUDA),.venv-peers/bin/pip install -q -r benchmarks/requirements.txt "jax[cuda13]")
	$(call extra,.venv-peers/bin,)
