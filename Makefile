PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PIP_INSTALL := PYTHONWARNINGS=ignore $(BIN)/python -m pip install --quiet --constraint constraints.txt
BUILD_LLAMA_CPP := CMAKE_ARGS="-DLLAVA_BUILD=OFF $(CMAKE_ARGS)" $(PIP_INSTALL) --editable '.[llamacpp]'

SMOL := HuggingFaceTB/SmolLM2
GRANITE := ibm-granite/granite-4.0-350m
RACED := $(or $(MODEL),$(SMOL)-360M-Instruct)
TYPE ?= f16
gguf_of = .engines/$(notdir $(1))-$(or $(2),f16).gguf
need_gguf = test -f $(2) || $(MAKE) gguf MODEL=$(1) OUT=$(2) TYPE=$(or $(3),f16)
TEST_GGUF := $(or $(BENCH_TEST_GGUF),$(call gguf_of,$(SMOL)-135M-Instruct))
NATIVE_SERVER := .engines/native/bin/llama-server

.PHONY: llama-server install run lint test test-engines test-granite test-gpu test-sglang test-vllm gguf speed study study-docs

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet 'pip>=25.1'
	$(PIP_INSTALL) --editable . --group dev
	touch $@

run: install
	$(BIN)/bench fit --task tickets-train --features embed --output results/fitted
	$(BIN)/bench run --task tickets --limit 30 --no-evidence --backend decision,label=readout \
		--backend guidance --backend decision,fitted=results/fitted --backend embed

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Two processes, whose idle torch threads must sleep and not spin. Many tests start a new Python.
test: lint
	$(BIN)/python -m compileall -q bench backends
	OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest --numprocesses 2 --dist worksteal

test-engines: install
	$(BUILD_LLAMA_CPP) --group engines
	$(PIP_INSTALL) --no-deps xgrammar  # it asks for triton, 1 GB that only a GPU uses
	$(call need_gguf,$(SMOL)-135M-Instruct,$(TEST_GGUF))
	BENCH_TEST_GGUF=$(abspath $(TEST_GGUF)) scripts/test_engines.sh $(BIN) $(PYTEST_ARGS)

test-granite: install
	$(BUILD_LLAMA_CPP) --group engines
	$(BIN)/pytest tests/conformance -m granite -p no_skips $(PYTEST_ARGS)

test-gpu: install
	$(BIN)/pytest tests/gpu -m gpu -p no_skips $(PYTEST_ARGS)
	for task in snips cebab; do for parallel in 1 8; do \
		$(BIN)/bench run --task $$task --limit 192 --parallel $$parallel --model $(RACED) \
			--results results/gpu/results.jsonl --backend decision --backend decision:record \
			--backend guidance --backend guidance:json --backend outlines || exit; \
	done; done

test-sglang test-vllm: test-%: install .engines/%/installed
	scripts/test_server.sh $(BIN) $* $(PYTEST_ARGS)

.engines/sglang/installed .engines/vllm/installed: .engines/%/installed: pyproject.toml
	test -x $(@D)/bin/python || $(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet 'pip>=25.1'
	$(@D)/bin/python -m pip install --quiet --no-compile --group $*-cpu
	$(@D)/bin/python -m pip install --quiet --no-compile --no-deps --group $* \
		$(if $(filter vllm,$*),--editable tests/support/vllm_cpu)
	touch $@

gguf: install
	@test -n "$(MODEL)" -a -n "$(OUT)" || { echo "Usage: make gguf MODEL=ID OUT=FILE [TYPE=q8_0]" >&2; exit 2; }
	$(PIP_INSTALL) sentencepiece
	$(BIN)/python scripts/make_gguf.py "$(MODEL)" "$(OUT)" --type $(TYPE)

# Built for this processor. Packaged builds may be ten times slower, which would flatter a readout.
llama-server: $(NATIVE_SERVER)

$(NATIVE_SERVER): | install
	$(PIP_INSTALL) cmake
	$(BIN)/python scripts/llama_source.py
	$(BIN)/cmake -S .engines/llama.cpp -B .engines/native -DCMAKE_BUILD_TYPE=Release \
		$(foreach part,BUILD_TESTS BUILD_EXAMPLES BUILD_APP USE_PREBUILT_UI OPENSSL,-DLLAMA_$(part)=OFF)
	$(BIN)/cmake --build .engines/native --target llama-server --parallel $$(getconf _NPROCESSORS_ONLN)

speed: install
	$(BUILD_LLAMA_CPP)
	$(call need_gguf,$(RACED),$(call gguf_of,$(RACED)))
	$(call need_gguf,$(RACED),$(call gguf_of,$(RACED),q8_0),q8_0)
	$(BIN)/python scripts/speed.py --model $(RACED) --gguf $(call gguf_of,$(RACED)) \
		--gguf-q8 $(call gguf_of,$(RACED),q8_0) $(ARGS)

study: install llama-server
	$(BUILD_LLAMA_CPP)
	$(call need_gguf,$(SMOL)-360M-Instruct,$(call gguf_of,$(SMOL)-360M-Instruct))
	$(call need_gguf,$(GRANITE),$(call gguf_of,$(GRANITE)))
	PYTHONPATH=scripts $(BIN)/python -P -m study $(if $(STEPS),--steps $(STEPS))

study-docs: install
	PYTHONPATH=scripts $(BIN)/python -P -m study --docs-only
