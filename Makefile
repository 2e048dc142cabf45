# What scripts/install.sh put in .tools comes first: the system lacks it, or has one that is too old.
export PATH := $(CURDIR)/.tools/bin:$(PATH):$(HOME)/.cargo/bin:/usr/sbin
# With the default shell, the make of macOS looks programs up in the PATH that it was started with.
SHELL := /bin/bash

RELEASE = $(or $(CARGO_TARGET_DIR),target)/release

.PHONY: run check test lint chaos bench dist

# Flags for `relayer up` go in ARGS.
run:
	@scripts/install.sh cc cargo redis-server '?mongod'
	cargo build --locked --release
	@scripts/run.sh $(ARGS)

BLACKBOX = cargo test --locked --workspace --test blackbox --
# The core of each feature, which runs on every topology.
CORE = results::each_persistence callbacks::a_callback retries::a_retrys_wait scheduling:: relay::names:: batches:: qstash:: idempotency:: cancelling:: replaying:: \
	breaker:: recording::each_state handlers::the_ manual::the_recipes across_protocols:: beacon_streams::links mqtt::a_broker \
	accounts::a_new webhook_channels::a_full inbound::each erasing::an_owners alerts::each searching::each operating::an_edited operating::lanes
# What depends on the kind and version of the server, which runs on Valkey and the newest Redis too.
SERVER = failover:: redis_eviction:: redis_logins:: redis_services:: store_faults::a_full_redis store_faults::flushed_scripts
# The tests of deep backlogs take most of the time, and run on the first server only.
NOT_BACKLOGS = --skip _deep_ --skip a_backlog_that
OTHER_SERVERS = valkey-server redis-server-newest

# One quick test of most features.
QUICK = accepting:: callbacks:: results:: retries:: statuses:: publishing:: push_channels:: commands:: thresholds::list::

check: lint
	@scripts/install.sh redis-server mongod
	cargo test --locked --workspace --lib
	$(BLACKBOX) --test-threads 4 $(QUICK)

# Tests turn on more features in dependencies, so `cargo check` shows that the binaries also build without them.
test: lint
	@scripts/install.sh redis-server $(OTHER_SERVERS) mongod mosquitto mosquitto_pub nginx curl python3 openapi-python-client qstash ps chromium firefox-esr
	cargo check --locked
	cargo test --locked --workspace
	TEST_TOPOLOGY=cluster $(BLACKBOX) --test-threads 4 $(CORE)
	TEST_TOPOLOGY=sentinel $(BLACKBOX) --test-threads 4 $(CORE)
	for server in $(OTHER_SERVERS); do TEST_REDIS_SERVER=$$server $(BLACKBOX) --test-threads 4 $(CORE) $(SERVER) $(NOT_BACKLOGS) || exit; done

lint: node_modules
	@scripts/install.sh cc cargo libssl shellcheck luacheck ruff mypy
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	shellcheck scripts/*.sh .ci/run
	scripts/lint-lua.sh
	luacheck --quiet --std lua51 --read-globals redis KEYS ARGV -- tests/store/upgrade/shift_times.lua
	npx prettier --check --log-level warn 'listener/ui/*.js' listener/ui/lib listener/ui/pages tests/browser tests/qstash/*.js tests/webhooks/*.js \
		tests/api/clients/client.mts bench/bullmq
	scripts/vendor-ui.sh target/vendor && diff -r target/vendor listener/ui/vendor
	npx eslint
	npx tsc
	ruff check --no-cache --target-version py39 --line-length 120 --select B,E,EXE,F,I,UP,W examples tests/api/clients \
		tests/store/upgrade/capture tests/qstash
	mypy --strict --cache-dir=/dev/null examples
	mypy --strict --cache-dir=/dev/null tests/store/upgrade/capture

node_modules: package-lock.json
	@scripts/install.sh node npm
	npm ci --no-audit --no-fund --ignore-scripts
	@touch node_modules

dist:
	@scripts/install.sh cc cargo
	cargo build --locked --release
	@scripts/dist.sh $(RELEASE) dist

# Each campaign has a new seed, and prints it. Give SEED to repeat one.
SEED ?= $(shell date +%s)
SEED := $(SEED)
SECONDS_EACH ?= 600
RATE ?= 450
BACKLOG ?= 50000
CHAOS = CHAOS_SEED=$(SEED) CHAOS_SECONDS=$(SECONDS_EACH) CHAOS_RATE=$(RATE) CHAOS_BACKLOG=$(BACKLOG) TEST_SEED=$(SEED) \
	cargo test --locked --profile chaos --workspace --test blackbox -- --nocapture --test-threads 5
# The binaries of 0.1.0, for upgrading a deployment that is running.
RELEASED = .tools/relayer-0.1.0
chaos: $(RELEASED)/relayer-listener
	@scripts/install.sh cc cargo libssl redis-server mongod ps
	@echo "SEED=$(SEED)"
	TEST_SEED=$(SEED) cargo test --locked --profile chaos --workspace --lib
	$(CHAOS) chaos::targets:: store::model::
	$(CHAOS) chaos:: --skip chaos::targets:: --skip chaos::overflow::
	$(CHAOS) chaos::overflow:: --include-ignored
	TEST_RELEASED_BINARIES=$(CURDIR)/$(RELEASED) $(CHAOS) --ignored upgrade::live::

$(RELEASED)/relayer-listener:
	@scripts/install.sh cc cargo
	scripts/build-release.sh c43e80a $(RELEASED)

# Scenarios and options go in ARGS; see ARGS=--help.
bench: node_modules
	@scripts/install.sh cc cargo redis-server mongod nginx nats-server
	cargo build --locked --release --workspace
	@$(RELEASE)/relayer-bench $(ARGS)
