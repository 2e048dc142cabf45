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

test: lint
	@scripts/install.sh redis-server mongod mosquitto mosquitto_pub curl python3
	cargo test --locked --workspace

lint:
	@scripts/install.sh cc cargo libssl shellcheck luacheck ruff mypy
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	shellcheck scripts/*.sh .ci/run
	scripts/lint-lua.sh
	ruff check --no-cache --target-version py39 --line-length 120 --select B,E,EXE,F,I,UP,W examples
	mypy --strict --cache-dir=/dev/null examples

SEED ?= 1
SECONDS_EACH ?= 180
chaos:
	@scripts/install.sh cc cargo libssl redis-server mongod
	CHAOS_SEED=$(SEED) CHAOS_SECONDS=$(SECONDS_EACH) cargo test --locked --workspace --test blackbox -- --nocapture chaos::

# Scenarios and options go in ARGS; see ARGS=--help.
bench:
	@scripts/install.sh cc cargo redis-server mongod nginx nats-server
	cargo build --locked --release --workspace
	@target/release/relayer-bench $(ARGS)
