# Each target does its own set-up. docs/development.md describes the targets and these variables.

PYTHON ?=
BUILD ?= build
ARCH ?=
DATA ?=
ARGS ?=
CMAKE_ARGS ?=
JOBS ?= $(shell nproc)
TOOLS ?= memcheck racecheck

SHELL := bash
python := $(if $(PYTHON),$(PYTHON),$(CURDIR)/.venv/bin/python)
pytest := "$(python)" -m pytest
# Each worker holds a CUDA context of its own.
workers := $(shell echo $$(($(JOBS) < 12 ? $(JOBS) : 12)))
testing := $(filter test test-slow test-threads sanitize lint,$(MAKECMDGOALS))
demo := $(BUILD)/demo
# The demo alone builds for this machine, unless the folder has been configured otherwise already.
native := $(if $(filter-out demo,$(or $(MAKECMDGOALS),build))$(ARCH),OFF,$(if $(wildcard $(BUILD)/CMakeCache.txt),,ON))

ifeq ($(PYTHON),)
export PATH := $(CURDIR)/.venv/bin:$(PATH)
endif
export PYTHONPATH := $(CURDIR)/python$(if $(PYTHONPATH),:$(PYTHONPATH))
export ELMAN_BUILD_DIR := $(if $(filter /%,$(BUILD)),,$(CURDIR)/)$(BUILD)

.PHONY: build setup configure test test-slow test-threads sanitize lint format bench demo
.NOTPARALLEL:

build: configure
	cmake --build "$(BUILD)" --parallel $(JOBS)

setup:
	@scripts/setup.sh "$(PYTHON)" $(if $(testing),testing)

# The cached libtorch is dropped, so that the build follows PYTHON.
configure: setup
	@command -v ninja >/dev/null && export CMAKE_GENERATOR=Ninja; \
	cmake -S . -B "$(BUILD)" -UELMAN_TORCH_ROOT -DPython_EXECUTABLE="$$("$(python)" -c 'import sys; print(sys.executable)')" \
	  $(if $(ARCH),-DCMAKE_CUDA_ARCHITECTURES="$(ARCH)") $(if $(testing),-DELMAN_BUILD_TESTS=ON) \
	  $(if $(native),-DELMAN_NATIVE=$(native)) $(CMAKE_ARGS)

test: build
	ctest --test-dir "$(BUILD)" --output-on-failure --no-tests=error --parallel $(workers)
	$(pytest) -q -n $(workers) $(ARGS)

test-slow: build test-threads
	$(pytest) -m slow $(ARGS)

# OpenMP's threads wait for each other in ways that ThreadSanitizer does not see.
test-threads: configure
	cmake --build "$(BUILD)" --parallel $(JOBS) --target elman_runtime_tests_tsan
	OMP_NUM_THREADS=1 "$(BUILD)/elman_runtime_tests_tsan"

# Without the caching allocator, each tensor's bounds are those of its own allocation. PyTorch probes the driver with calls
# that are meant to fail. Do not filter by kernel name: racecheck then crashes in cuBLAS's Hopper kernels.
sanitize: build
	@"$(python)" -c 'import sys, torch; torch.cuda.is_available() or sys.exit("make sanitize needs a CUDA GPU")'
	set -e; for tool in $(TOOLS); do \
	  PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool $$tool --error-exitcode 1 --report-api-errors no \
	    $(pytest) -q -m sanitize tests/ops tests/cpp_app extras/tests $(ARGS); \
	done

lint: configure
	"$(python)" scripts/lint.py --build "$(BUILD)" --jobs $(JOBS) $(ARGS)

format: setup
	"$(python)" scripts/lint.py --fix clang-format ruff

bench: build
	"$(python)" -m benchmarks --output "$(BUILD)/benchmarks" $(ARGS)

demo: build
	"$(python)" examples/accelerate.py --steps 100
	@mkdir -p "$(demo)"
ifeq ($(DATA),)
	cat README.md docs/*.md $$(find kernels ops cpp_app python -name '*.h' -o -name '*.cpp' -o -name '*.py' | sort) \
	  >"$(demo)/corpus.txt"
endif
	"$(python)" -m elman new --cell e63 --dim 192 --depth 2 -o "$(demo)/model.pt"
	"$(BUILD)/elman" train "$(demo)/model.pt" --data "$(or $(DATA),$(demo)/corpus.txt)" --steps 700 --batch 16 \
	  --seq-len 128 --lr 5e-3 -o "$(demo)/trained.pt" $(ARGS)
	"$(BUILD)/elman" generate "$(demo)/trained.pt" --prompt "The " --tokens 400 --temperature 0.7 --seed 1
