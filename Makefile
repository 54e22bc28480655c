# Each target sets up what it needs, in a local environment.
PYTHON ?= python3
BIN := .venv/bin
EXTRAS := data,hub,jax,keras,onnx,ray,report,serve,sklearn,tensorboard,text
NATIVE := $(shell find native -name '*.h' -o -name '*.cpp')
BUILD_INPUTS := pyproject.toml CMakeLists.txt $(NATIVE)
# Compiling only the modules that get imported, and keeping the result, saves minutes.
INSTALL := pip install --quiet --no-compile
unexport PYTHONDONTWRITEBYTECODE
NO_CUDA := cannot use the GPU. It needs a driver for CUDA 13: see nvidia-smi.

.PHONY: demo test docs snapshots conformance lint format bench gpu gpu-driver packages sanitize arm platforms oldest

demo: .venv/demo.stamp
	$(BIN)/lamina demo

test: lint docs
	$(BIN)/pytest -n auto

# The manual as a site, in build/site. A broken link or reference fails it.
docs: .venv/docs.stamp
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

# Records the public surface and the configuration's JSON Schema, after an addition to either.
snapshots: .venv/test.stamp
	$(BIN)/python tests/public/surface.py

# Against the tools themselves: DL4J, which needs a JDK 17 and Maven, and the group `oracles`, which
# is large and so has an environment of its own. Published models come from the Hugging Face hub.
conformance: .venv-oracles/oracles.stamp
	LAMINA_LIVE_DL4J=1 LAMINA_ORACLES=1 KERAS_BACKEND=torch ORT_DISABLE_TELEMETRY=1 HF_HUB_DISABLE_TELEMETRY=1 \
		.venv-oracles/bin/pytest tests/conformance $(ARGS)

lint: .venv/test.stamp
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/clang-format --dry-run --Werror $(NATIVE)
	$(BIN)/lint-imports
	$(BIN)/mypy

format: .venv/test.stamp
	$(BIN)/ruff format
	$(BIN)/clang-format -i $(NATIVE)

# The peers are large, so they have an environment of their own.
bench: .venv-bench/bench.stamp
	.venv-bench/bin/python -m compileall -q src
	.venv-bench/bin/python -m benchmarks $(ARGS)

# The JAX backend's tests and benchmark on an NVIDIA GPU. The benchmark runs even if a test fails.
gpu: export XLA_PYTHON_CLIENT_PREALLOCATE := false
gpu: gpu-driver .venv-gpu/gpu.stamp
	@.venv-gpu/bin/python -c "import jax, sys; jax.default_backend() == 'gpu' or sys.exit('JAX $(NO_CUDA)')"
	@.venv-gpu/bin/python -c "import torch, sys; torch.cuda.is_available() or sys.exit('PyTorch $(NO_CUDA)')"
	.venv-gpu/bin/pytest tests/backends/jax_backend; tests=$$?; \
	BENCHMARK_DEVICE=cuda .venv-gpu/bin/python -m benchmarks --suites jax \
		--engines lamina-jax jax torch --json build/gpu.json $(ARGS) && exit $$tests

gpu-driver:
	@nvidia-smi --list-gpus || { echo "make gpu needs an NVIDIA GPU, and nvidia-smi finds none." >&2; exit 1; }

packages: .venv/platforms.stamp
	$(BIN)/pytest tests/platforms/check_packages.py $(ARGS)

# The tests that reach the most native code, and those that use it from several threads. The soak
# test would measure the freed memory that the address sanitizer holds back.
ENGINE_TESTS := tests/backends/native tests/memory tests/layers tests/network tests/execution tests/inspection tests/nn \
	tests/conformance/test_recorded.py --deselect tests/execution/test_soak.py
THREAD_TESTS := tests/backends/native tests/memory/test_leases.py tests/memory/test_threads.py \
	tests/execution/test_concurrency.py

sanitize: .venv/platforms.stamp
	tests/platforms/sanitize.sh $(BIN)/python address $(ENGINE_TESTS) $(ARGS)
	tests/platforms/sanitize.sh $(BIN)/python wide tests/backends/native $(ARGS)
	tests/platforms/sanitize.sh $(BIN)/python thread $(THREAD_TESTS) $(ARGS)

arm: .venv/platforms.stamp
	tests/platforms/arm.sh $(BIN)/python tests/backends/native $(ARGS)

# Builds for macOS and Windows, and runs the latter under Wine.
platforms: .venv/platforms.stamp
	$(BIN)/pytest tests/platforms/check_systems.py $(ARGS)

oldest: .venv/platforms.stamp
	$(BIN)/pytest tests/platforms/check_oldest.py $(ARGS)

.PRECIOUS: %/pyvenv.cfg
%/pyvenv.cfg:
	$(PYTHON) -m venv $*
	$*/bin/pip install --quiet "pip>=25.1"

.venv/demo.stamp: .venv/pyvenv.cfg $(BUILD_INPUTS)
	$(BIN)/$(INSTALL) --editable ".[sklearn]"
	touch $@

.venv/test.stamp: .venv/pyvenv.cfg $(BUILD_INPUTS)
	$(BIN)/$(INSTALL) --editable ".[$(EXTRAS)]" --group test
	touch $@ .venv/demo.stamp

.venv/docs.stamp: .venv/test.stamp
	$(BIN)/$(INSTALL) --group docs
	touch $@

.venv/platforms.stamp: .venv/test.stamp
	$(BIN)/$(INSTALL) --group platforms
	touch $@

.venv-oracles/oracles.stamp: .venv-oracles/pyvenv.cfg $(BUILD_INPUTS)
	.venv-oracles/bin/$(INSTALL) --editable ".[$(EXTRAS)]" --group oracles
	touch $@

.venv-bench/bench.stamp: .venv-bench/pyvenv.cfg $(BUILD_INPUTS)
	.venv-bench/bin/pip install --quiet --editable . --group bench
	touch $@

.venv-gpu/gpu.stamp: .venv-gpu/pyvenv.cfg $(BUILD_INPUTS)
	.venv-gpu/bin/pip install --quiet --editable . --group gpu
	touch $@
