# Each target does all of its own set-up. See docs/development.md.

export FRAMEJIT_DEV_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/framejit-build
export CCACHE_DIR ?= $(FRAMEJIT_DEV_CACHE)/ccache

# Each version has its own environment and build folder. Only the command line chooses it, because
# Python's container images set a variable of this name.
PYTHON_VERSIONS := 3.12 3.13 3.14
PYTHON_VERSION := 3.12
ifeq ($(filter $(PYTHON_VERSION),$(PYTHON_VERSIONS)),)
$(error PYTHON_VERSION must be one of $(PYTHON_VERSIONS))
endif
SUFFIX := $(filter-out -3.12,-$(PYTHON_VERSION))
VENV := .venv$(SUFFIX)
BUILD := build$(SUFFIX)

# The tests that depend on the interpreter's version.
TRACER_TESTS := api branches_and_loops cases compatibility differential finalizers forced_exits \
                generator_protocol hook hook_programs introspection launcher models programs \
                references standard_library threads versions

JOBS ?= $(shell nproc)
BUILD_PACKAGES := g++ cmake ninja-build ccache lld llvm-22-dev libzstd-dev zlib1g-dev \
                  libgtest-dev libgmock-dev
LINT_PACKAGES := clang-format-22 clang-tidy-22 libomp-22-dev
LIST_FILES := git ls-files -z --cached --others --exclude-standard --

.PHONY: build demo test test-tracer test-matrix cpython-tests sweep bench spline spline-bench \
        operator-tests sanitize soak wheel test-install gpu-wheel lint format fuzz setup \
        lint-setup configure
.NOTPARALLEL:

build: configure
	cmake --build $(BUILD) --parallel $(JOBS) --target _C

demo: build
	$(VENV)/bin/python examples/demo.py $(ARGS)

test: configure
	cmake --build $(BUILD) --parallel $(JOBS)
	ctest --test-dir $(BUILD) --parallel $(JOBS) --output-on-failure --no-tests=error
	$(VENV)/bin/pytest $(ARGS)

test-tracer: build
	$(VENV)/bin/pytest $(TRACER_TESTS:%=tests/python/test_%.py) $(ARGS)

test-matrix:
	for version in $(PYTHON_VERSIONS); do $(MAKE) test PYTHON_VERSION=$$version || exit; done

sanitize: setup
	scripts/sanitize.sh $(VENV) $(JOBS) $(ARGS)

soak: build
	$(VENV)/bin/pytest tests/python/test_leaks.py -m slow -s $(ARGS)

cpython-tests: build
	$(VENV)/bin/python tests/conformance/cpython_suite.py $(ARGS)

sweep: build
	$(VENV)/bin/python tests/conformance/model_sweep.py $(ARGS)

fuzz: configure
	cmake --build $(BUILD) --parallel $(JOBS) --target _C driver_double
	PYTHONPATH=tests/python:tests/conformance $(VENV)/bin/python tests/fuzz/fuzz.py $(ARGS)

operator-tests: build
	tests/conformance/operator_suite.sh $(VENV)/bin/python $(ARGS)

bench: build
	$(VENV)/bin/python -m benchmarks $(ARGS)

spline: build
	scripts/spline/python.sh examples/spline_net.py $(ARGS)

spline-bench: build
	scripts/spline/python.sh -m benchmarks -k spline_net $(ARGS)

# With make's compilers, and a build folder as deep as its own, ccache has every object already.
wheel test-install: export CC := cc
wheel test-install: export CXX := c++
wheel test-install: export SKBUILD_BUILD_DIR := build-wheel$(SUFFIX)
wheel test-install: export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)

wheel: setup
	rm -f dist/framejit-*.whl
	$(VENV)/bin/pip wheel --no-index --no-deps --no-build-isolation --wheel-dir dist .

test-install: wheel
	$(VENV)/bin/pytest tests/installed --pip dist/framejit-*.whl --pip "git+file://$(CURDIR)" $(ARGS)

gpu-wheel:
	@scripts/install-system-packages.sh $(BUILD_PACKAGES)
	CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) scripts/gpu/build-wheel.sh

lint: configure lint-setup
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/ruff check
	$(VENV)/bin/mypy
	$(LIST_FILES) '*.h' '*.c' '*.cpp' | xargs -0r clang-format-22 --dry-run --Werror
	$(LIST_FILES) '*.c' '*.cpp' | xargs -0r -n 1 -P $(JOBS) clang-tidy-22 -p $(BUILD) --quiet

format: setup lint-setup
	$(VENV)/bin/ruff check --fix-only
	$(VENV)/bin/ruff format
	$(LIST_FILES) '*.h' '*.c' '*.cpp' | xargs -0r clang-format-22 -i

setup:
	@scripts/install-system-packages.sh $(BUILD_PACKAGES)
	@scripts/create-venv.sh $(PYTHON_VERSION) $(VENV)

lint-setup:
	@scripts/install-system-packages.sh $(LINT_PACKAGES)

configure: setup
	@$(MAKE) --no-print-directory --silent $(BUILD)/build.ninja
	@cmake --build $(BUILD) --target build.ninja >/dev/null # clang-tidy needs current commands

# CMake caches the paths of Python's headers, so another environment needs a fresh configuration.
$(BUILD)/build.ninja: $(VENV)/pyvenv.cfg
	cmake --fresh -S . -B $(BUILD) -G Ninja -DFRAMEJIT_BUILD_TESTS=ON \
	      -DPython_EXECUTABLE="$(CURDIR)/$(VENV)/bin/python"
