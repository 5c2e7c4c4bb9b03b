# Everything uses Cargo's release profile, so that one build serves the programs and the tests.

# auto, cpu or cuda: which libtorch to fetch. Set LIBTORCH to use one of your own instead.
DEVICE ?= auto
# Seconds between the demo's calls, from 10 to 20.
PERIOD ?= 12
# For `make results`: any of targets, dqn, rivals, conditions, papers and live.
TABLES ?= targets

WITH_LIBTORCH = LIBTORCH=$${LIBTORCH:-$$(scripts/libtorch.sh $(DEVICE))} && export LIBTORCH &&
CARGO_FLAGS = --release --workspace --locked
RELEASE_FOLDER = $$(cargo metadata --format-version 1 --no-deps | \
	python3 -c 'import json, sys; print(json.load(sys.stdin)["target_directory"])')/release

.PHONY: bench bench-proxy bench-speed build demo lint results soak test test-all test-gpu test-traces weights

build:
	@$(WITH_LIBTORCH) cargo build $(CARGO_FLAGS)

demo: build
	@python3 examples/demo.py "$(RELEASE_FOLDER)/preheat" --period $(PERIOD)

test:
	@$(WITH_LIBTORCH) cargo test $(CARGO_FLAGS)

# Adds the tests that need other programs: Postgres, Prometheus, Chromium, and Docker with busybox and a registry.
test-all: test
	@$(WITH_LIBTORCH) cargo test $(CARGO_FLAGS) -- --ignored --skip real_traces --skip on_a_gpu

soak:
	@$(WITH_LIBTORCH) PREHEAT_SOAK_SECONDS=600 cargo test $(CARGO_FLAGS) --test programs -- --ignored --nocapture soak

# TRACES is a folder that holds the Azure samples named in docs/traces.md.
test-traces:
	@$(WITH_LIBTORCH) PREHEAT_TRACES="$(abspath $(TRACES))" cargo test $(CARGO_FLAGS) -- --ignored real_traces

test-gpu: build
	"$(RELEASE_FOLDER)/preheat" devices
	@$(WITH_LIBTORCH) cargo test $(CARGO_FLAGS) -- --ignored on_a_gpu

bench:
	@$(WITH_LIBTORCH) cargo bench --workspace --locked --bench live

# Needs two quiet cores, and Debian's nginx and haproxy.
bench-proxy:
	@$(WITH_LIBTORCH) cargo bench --workspace --locked --bench proxy

bench-speed:
	@$(WITH_LIBTORCH) cargo bench --workspace --locked --bench speed

results: build
	@python3 scripts/results.py "$(RELEASE_FOLDER)/preheat" "$(TRACES)" $(TABLES)

# The samples share functions, so none is read at a time that any of them is scored at.
weights: build
	"$(RELEASE_FOLDER)/preheat" train --out models/weights.safetensors \
		"$(TRACES)/azure-sparse@1d..8d" "$(TRACES)/azure-busy@1d..8d" "$(TRACES)/azure-day@12h"

lint:
	cargo fmt --all --check
	@$(WITH_LIBTORCH) cargo clippy $(CARGO_FLAGS) --all-targets -- --deny warnings
	shellcheck .ci/run scripts/*.sh
	ruff check --no-cache .
	ruff format --no-cache --check .
	mypy --strict --cache-dir /dev/null examples scripts
