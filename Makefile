# Each target sets up the tools that it needs. See scripts/with-tools.
WITH := scripts/with-tools
WASM_TARGET := --target wasm32-unknown-unknown
FRAMEWORK_TOOLS := java-frameworks python-clients sidekiq laravel
CORE := Cargo.toml Cargo.lock .cargo/config.toml scripts/wasm.mjs package-lock.json \
	$(shell find src -name '*.rs' -not -path 'src/cli/*' -not -path 'src/native/*' -not -path 'src/spring/*')

export WRANGLER_SEND_METRICS ?= false
export CLOUDFLARE_CF_FETCH_ENABLED ?= false

.PHONY: demo build package playground worker dev deploy test lint test-rust test-js test-servers test-clients test-parity test-packages test-upgrade bench clean
.DELETE_ON_ERROR:
.NOTPARALLEL:

# Real Redis shards, grown under load, then the Worker and the playground, until Ctrl-C.
demo:
	@$(WITH) rust redis -- scripts/demo

# target/release/shardwise, pkg/, www/dist/ and worker/build/.
build: package worker
	$(WITH) wasm -- cargo build --release --features cli

package: pkg/package.json
pkg/package.json: $(CORE) $(shell find js/src wasm -type f) $(wildcard js/*.json LICENSE-*) docs/javascript.md scripts/build-package.mjs
	$(WITH) wasm wasm-bindgen wasm-pack node -- node scripts/build-package.mjs

playground: www/dist/index.html
www/dist/index.html: pkg/package.json $(shell find www -type f -not -path 'www/dist/*') scripts/build-playground.mjs
	$(WITH) node -- node scripts/build-playground.mjs

# The playground is the Worker's static assets.
worker: worker/build/index.js playground
worker/build/index.js: $(CORE) $(wildcard worker/src/*) worker/Cargo.toml worker/entry.js scripts/build-worker.mjs
	$(WITH) wasm wasm-bindgen wasm-pack node -- node scripts/build-worker.mjs

dev:
	$(WITH) node -- wrangler dev $(ARGS)

# Holds the topology against its servers, then publishes it. See docs/worker.md.
deploy:
	$(WITH) rust -- cargo build --features cli
	$(WITH) node -- node scripts/deploy.mjs $(ARGS)

test: lint test-rust test-js

lint: package
	$(WITH) wasm -- cargo fmt --all --check
	$(WITH) wasm -- cargo clippy --all-features --all-targets -- -D warnings
	$(WITH) wasm -- cargo clippy $(WASM_TARGET) --package shardwise-wasm -- -D warnings
	$(WITH) wasm -- cargo clippy $(WASM_TARGET) --package shardwise-wasm --all-features -- -D warnings
	$(WITH) wasm -- cargo clippy $(WASM_TARGET) --package shardwise-worker -- -D warnings
	$(WITH) node -- eslint --max-warnings 0
	$(WITH) node -- tsc --project js
	$(WITH) node -- tsc --project www

test-rust:
	$(WITH) wasm -- cargo test
	$(WITH) wasm redis-7 java postgres spring systemd -- cargo test --features cli

test-js: package worker
	$(WITH) wasm -- cargo build --features cli
	$(WITH) wasm node redis-7 postgres chromium firefox -- node --test 'tests/js/*.test.mjs'

# Migration between Redis 6.2, Redis 8 and Valkey.
test-servers:
	$(WITH) wasm redis-8 other-servers -- cargo test --features cli --test migration --test faults -- --ignored other_servers

# Other languages' client libraries and frameworks, through the proxy.
test-clients:
	$(WITH) wasm -- cargo build --features cli --bins --example stock-redis-rs
	$(WITH) node redis-8 java spring java-clients go $(FRAMEWORK_TOOLS) -- node --test --test-concurrency 1 'tests/stock/*.test.mjs'

# The part of test-clients that holds the proxy against one Redis. ONLY chooses faults and frameworks, such as "restart celery".
test-parity:
	$(WITH) rust -- cargo build --features cli
	ONLY="$(ONLY)" $(WITH) node redis-7 java $(FRAMEWORK_TOOLS) -- node --test tests/stock/parity.test.mjs

# What `cargo install` and `cargo package` give.
test-packages:
	$(WITH) rust redis -- scripts/test-packages

# The upgrade from 0.1.0, which is built from the history of the repository.
test-upgrade:
	$(WITH) rust redis -- scripts/test-upgrade

# ARGS chooses groups, such as "proxy http".
bench: package worker
	$(WITH) wasm node redis other-servers java chromium wrk nutcracker -- scripts/bench $(ARGS)

clean:
	rm -rf target pkg js/generated worker/generated worker/build www/dist .wrangler
