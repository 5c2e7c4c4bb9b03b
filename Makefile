# Everything uses Cargo's release profile, so that one build serves the programs and the tests.

# auto, cpu or cuda: which libtorch to fetch. Set LIBTORCH to use one of your own instead.
DEVICE ?= auto
# Seconds between the demo's calls, from 10 to 20.
PERIOD ?= 12
# For `make results`: any of knative, people, targets, parking, limit, sidecar, budget, shadow, dqn, rivals,
# conditions, papers and live.
TABLES ?= knative

WITH_LIBTORCH = LIBTORCH=$${LIBTORCH:-$$(scripts/libtorch.sh $(DEVICE))} && export LIBTORCH &&
VERSION = $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
CARGO_FLAGS = --release --workspace --locked
RELEASE_FOLDER = $$(cargo metadata --format-version 1 --no-deps | \
	python3 -c 'import json, sys; print(json.load(sys.stdin)["target_directory"])')/release

.PHONY: bench bench-cluster bench-parking bench-placement bench-proxy bench-speed build demo dist gpu-pack images keep lint placement-results placement-table results soak test test-all test-cluster test-gpu test-install test-keda test-node-faults test-nodes test-traces weights

build:
	@$(WITH_LIBTORCH) cargo build $(CARGO_FLAGS)

demo: build
	@python3 examples/demo.py "$(RELEASE_FOLDER)/preheat" --period $(PERIOD)

dist: build
	@$(WITH_LIBTORCH) scripts/dist.sh "$(RELEASE_FOLDER)" "$$LIBTORCH" $(VERSION) dist

# DEVICE=cuda makes the scaler's for a GPU. IMAGE_FLAGS can name other bases: --build-arg BASE=… or RUST=…
images:
	docker build $(IMAGE_FLAGS) --file deploy/images/programs.Dockerfile --build-arg DEVICE=$(DEVICE:auto=cpu) --tag preheat-programs .
	docker build $(IMAGE_FLAGS) --file deploy/images/gateway.Dockerfile --tag preheat-gateway:$(VERSION) deploy/images
	docker build $(IMAGE_FLAGS) --file deploy/images/scaler.Dockerfile --tag preheat-scaler:$(VERSION)$(if $(filter cuda,$(DEVICE)),-cuda) deploy/images

test:
	@$(WITH_LIBTORCH) cargo test $(CARGO_FLAGS)

# Adds the tests that need other programs: Postgres, PgBouncer, Prometheus, VictoriaMetrics, Chromium, Docker with
# busybox and a registry, nginx, Caddy, and on the PATH the servers in .ci/app-servers.txt. They fetch llama.cpp, Traefik and
# Compose with micromamba. Two of them stop every container that has a com.preheat label.
test-all: test
	@$(WITH_LIBTORCH) cargo test $(CARGO_FLAGS) -- --ignored --skip real_traces --skip on_a_gpu --skip cluster:: --skip keep_this_release

# Needs root, Docker, Postgres, Prometheus, nftables, the CNI plugins and micromamba. The tests mostly wait.
test-cluster:
	@scripts/web_tools.sh >/dev/null
	@$(WITH_LIBTORCH) cargo test $(CARGO_FLAGS) --test programs --no-run
	@$(WITH_LIBTORCH) scripts/cluster.sh cargo test $(CARGO_FLAGS) --test programs -- --ignored --test-threads 16 cluster:: --skip placement:: --skip nodes::
	@$(WITH_LIBTORCH) scripts/cluster.sh cargo test $(CARGO_FLAGS) --test programs -- --ignored --test-threads 3 cluster::placement::

# Like test-cluster, but on three nodes. The second test builds release 0.1.0 from the history, once.
test-nodes: test-node-faults
	@$(WITH_LIBTORCH) PREHEAT_OLD_RELEASE=$$(scripts/old_release.sh) && export PREHEAT_OLD_RELEASE && \
		scripts/cluster.sh --three-nodes cargo test $(CARGO_FLAGS) --test programs -- --ignored --nocapture cluster::nodes::an_upgrade

test-node-faults:
	@$(WITH_LIBTORCH) cargo test $(CARGO_FLAGS) --test programs --no-run
	@$(WITH_LIBTORCH) scripts/cluster.sh --three-nodes cargo test $(CARGO_FLAGS) --test programs -- --ignored --nocapture cluster::nodes::calls

# KEDA is a checkout of kedacore/keda with `keda` and `keda-adapter` in its folder `bin`.
test-keda:
	@test -x "$(KEDA)/bin/keda" || { echo "Set KEDA to a checkout of KEDA that has bin/keda and bin/keda-adapter." >&2; exit 1; }
	@$(WITH_LIBTORCH) cargo test $(CARGO_FLAGS) --test programs --no-run
	@scripts/web_tools.sh >/dev/null
	@$(WITH_LIBTORCH) PREHEAT_KEDA="$(abspath $(KEDA))" scripts/cluster.sh cargo test $(CARGO_FLAGS) --test programs -- --ignored --nocapture cluster::keda::

# Needs root. Tries the archive, and then `cargo install`, with the checkout hidden.
test-install: dist
	scripts/try_install.sh dist/preheat-$(VERSION)-*.tar.gz
	scripts/try_install.sh --git

# At a release: keeps its databases and a model in tests/kept, for every later release to open.
keep:
	@$(WITH_LIBTORCH) cargo test $(CARGO_FLAGS) --test programs -- --ignored keep_this_release

soak:
	@$(WITH_LIBTORCH) PREHEAT_SOAK_SECONDS=600 cargo test $(CARGO_FLAGS) --test programs -- --ignored --nocapture soak

# TRACES is a folder that holds the Azure samples named in docs/replay.md.
test-traces:
	@$(WITH_LIBTORCH) PREHEAT_TRACES="$(abspath $(TRACES))" cargo test $(CARGO_FLAGS) -- --ignored real_traces

test-gpu: build
	"$(RELEASE_FOLDER)/preheat" devices
	@$(WITH_LIBTORCH) cargo test $(CARGO_FLAGS) -- --ignored on_a_gpu

# An archive that checks a GPU on any machine with PyTorch 2.11 for CUDA. Unpack it there, and run `check`.
gpu-pack:
	@$(MAKE) --no-print-directory build DEVICE=cpu
	@scripts/gpu_pack.sh "$(RELEASE_FOLDER)" $(VERSION) dist

bench:
	@$(WITH_LIBTORCH) cargo bench --workspace --locked --bench live

bench-cluster: build
	scripts/cluster.sh --no-node python3 scripts/cluster_bench.py "$(RELEASE_FOLDER)/preheat"

# Needs root, Docker, micromamba, and on the PATH the servers in .ci/app-servers.txt.
bench-parking: build
	"$$(dirname "$$(command -v uvicorn)")/python" -B scripts/parking_bench.py "$(RELEASE_FOLDER)/preheat" "$$(scripts/llama.sh)"

bench-placement: build
	scripts/cluster.sh --no-node python3 -B scripts/placement_bench.py "$(RELEASE_FOLDER)/preheat"

# Needs two quiet cores, Debian's nginx and haproxy, and conda-forge's traefik on the PATH.
bench-proxy:
	@$(WITH_LIBTORCH) cargo bench --workspace --locked --bench proxy

bench-speed:
	@$(WITH_LIBTORCH) cargo bench --workspace --locked --bench speed

results: build
	@python3 scripts/results.py "$(RELEASE_FOLDER)/preheat" "$(TRACES)" $(TABLES)

placement-results: build
	@python3 scripts/placement_results.py "$(RELEASE_FOLDER)/preheat" "$(TRACES)"

# What a cluster's placer begins with. Build again afterwards.
placement-table: build
	"$(RELEASE_FOLDER)/preheat" place simulate --policy f-q-lito --seed 0 --save-table placement/table.json

# The samples share functions, so none is read at a time that any of them is scored at.
weights: build
	"$(RELEASE_FOLDER)/preheat" train --out models/weights.safetensors \
		"$(TRACES)/azure-sparse@1d..8d" "$(TRACES)/azure-busy@1d..8d" "$(TRACES)/azure-day@12h"

lint:
	cargo fmt --all --check
	@$(WITH_LIBTORCH) cargo clippy $(CARGO_FLAGS) --all-targets -- --deny warnings
	python3 scripts/import_cycles.py
	shellcheck .ci/run scripts/*.sh
	ruff check --no-cache .
	ruff format --no-cache --check .
	mypy --strict --cache-dir /dev/null examples scripts
