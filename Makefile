# Each target does all of its own set-up. See docs/development.md.

export FRAMEJIT_DEV_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/framejit-build
export CCACHE_DIR ?= $(FRAMEJIT_DEV_CACHE)/ccache

JOBS ?= $(shell nproc)
BUILD_PACKAGES := g++ cmake ninja-build ccache lld llvm-22-dev libzstd-dev zlib1g-dev \
                  libgtest-dev libgmock-dev
LINT_PACKAGES := clang-format-22 clang-tidy-22 libomp-22-dev
LIST_FILES := git ls-files -z --cached --others --exclude-standard --

.PHONY: build demo test bench spline spline-bench gpu-wheel lint format setup lint-setup configure
.NOTPARALLEL:

build: configure
	cmake --build build --parallel $(JOBS) --target _C

demo: build
	.venv/bin/python examples/demo.py $(ARGS)

test: configure
	cmake --build build --parallel $(JOBS)
	ctest --test-dir build --parallel $(JOBS) --output-on-failure --no-tests=error
	.venv/bin/pytest $(ARGS)

bench: build
	.venv/bin/python -m benchmarks $(ARGS)

spline: build
	scripts/spline/python.sh examples/spline_net.py $(ARGS)

spline-bench: build
	scripts/spline/python.sh -m benchmarks -k spline_net $(ARGS)

gpu-wheel:
	@scripts/install-system-packages.sh $(BUILD_PACKAGES)
	CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) scripts/gpu/build-wheel.sh

lint: configure lint-setup
	.venv/bin/ruff format --check
	.venv/bin/ruff check
	.venv/bin/mypy
	$(LIST_FILES) '*.h' '*.c' '*.cpp' | xargs -0r clang-format-22 --dry-run --Werror
	$(LIST_FILES) '*.c' '*.cpp' | xargs -0r -n 1 -P $(JOBS) clang-tidy-22 -p build --quiet

format: setup lint-setup
	.venv/bin/ruff check --fix-only
	.venv/bin/ruff format
	$(LIST_FILES) '*.h' '*.c' '*.cpp' | xargs -0r clang-format-22 -i

setup:
	@scripts/install-system-packages.sh $(BUILD_PACKAGES)
	@scripts/create-venv.sh

lint-setup:
	@scripts/install-system-packages.sh $(LINT_PACKAGES)

configure: setup
	@$(MAKE) --no-print-directory --silent build/build.ninja

# CMake caches the paths of Python's headers, so another environment needs a fresh configuration.
build/build.ninja: .venv/pyvenv.cfg
	cmake --fresh -S . -B build -G Ninja -DFRAMEJIT_BUILD_TESTS=ON \
	      -DPython_EXECUTABLE="$(CURDIR)/.venv/bin/python"
