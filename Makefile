# What scripts/install.sh put in .tools comes first: the system lacks it, or has one that is too old.
export PATH := $(CURDIR)/.tools/bin:$(PATH):$(HOME)/.cargo/bin:/usr/sbin
# With the default shell, the make of macOS looks programs up in the PATH that it was started with.
SHELL := /bin/bash

.PHONY: run test lint chaos bench

# Flags for `relayer up` go in ARGS.
run:
	@scripts/install.sh cc cargo redis-server '?mongod'
	cargo build --locked --release
	@scripts/run.sh $(ARGS)

BLACKBOX = cargo test --locked --workspace --test blackbox --
# The core of each feature, which runs on every topology.
CORE = results::each_persistence callbacks::a_callback retries::a_retrys_wait scheduling:: idempotency:: cancelling:: replaying:: \
	breaker:: history::each_state handlers::the_ manual:: crossing:: beacon_streams::links mqtt::a_broker

test: lint
	@scripts/install.sh redis-server mongod mosquitto mosquitto_pub curl python3 ps
	cargo test --locked --workspace
	TEST_TOPOLOGY=cluster $(BLACKBOX) --test-threads 4 $(CORE)
	TEST_TOPOLOGY=sentinel $(BLACKBOX) --test-threads 4 $(CORE)

lint:
	@scripts/install.sh cc cargo libssl shellcheck luacheck ruff mypy
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	shellcheck scripts/*.sh .ci/run
	scripts/lint-lua.sh
	ruff check --no-cache --target-version py39 --line-length 120 --select B,E,EXE,F,I,UP,W examples
	mypy --strict --cache-dir=/dev/null examples

SEED ?= 1
SECONDS_EACH ?= 300
RATE ?= 1200
chaos:
	@scripts/install.sh cc cargo libssl redis-server mongod ps
	CHAOS_SEED=$(SEED) CHAOS_SECONDS=$(SECONDS_EACH) CHAOS_RATE=$(RATE) \
		cargo test --locked --profile chaos --workspace --test blackbox -- --nocapture --test-threads 1 chaos::

# Scenarios and options go in ARGS; see ARGS=--help.
bench:
	@scripts/install.sh cc cargo redis-server mongod nginx nats-server
	cargo build --locked --release --workspace
	@target/release/relayer-bench $(ARGS)
