# Every target sets up what it needs in .venv. Only Python 3.11 or later and make are assumed.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python

.PHONY: run test lint test-gpu test-vm test-vllm test-sglang test-llama-cpp test-gateways engines bundle bench lock

run: .venv/product
	@if $(BIN)/thermoledger doctor >/dev/null 2>&1; then $(BIN)/thermoledger serve; else \
		echo 'No sensors here (`$(BIN)/thermoledger doctor` says why), so this is the simulated demo.'; \
		echo 'To read a log of your own: $(BIN)/thermoledger report FILE'; \
		$(BIN)/thermoledger demo; fi

test: .venv/dev
	$(BIN)/pytest --numprocesses 3 --dist loadfile $(ARGS)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-gpu: .venv/dev
	CI=1 $(BIN)/pytest -m gpu $(ARGS)

test-vm: .venv/dev
	CI=1 $(BIN)/pytest -m vm --exitfirst --verbose --durations 0 tests/vm $(ARGS)

test-vllm: .venv/dev
	scripts/test-vllm $(ARGS)

test-sglang: .venv/dev
	scripts/test-sglang $(ARGS)

test-gateways: .venv/dev
	scripts/test-gateways $(ARGS)

test-llama-cpp:
	scripts/test-llama-cpp $(ARGS)

# For the gate's transformers tests, which skip without it. Several hundred MB or more.
engines: .venv/dev
	$(BIN)/python -m pip install --quiet torch==2.13.0 'transformers>=5,<6'

# An offline installer in dist/: make bundle ARCH=aarch64
bundle: $(BIN)/uv
	scripts/build-bundle $(ARCH) $(PYTHONS)

# make bench NAME=report
bench: .venv/dev
	$(INSTALL) --group bench
	$(BIN)/python -m benchmarks.$(NAME) $(ARGS)

lock: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		pyproject.toml --group dev --output-file requirements.txt

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/product: pyproject.toml requirements.txt | $(BIN)/uv
	$(INSTALL) --constraints requirements.txt --editable .
	@touch $@

.venv/dev: .venv/product
	$(INSTALL) --requirements requirements.txt
	@touch $@
