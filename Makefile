BIN := $(or $(CACHECANAL_TOOLS),$(HOME)/.cache/cachecanal)/bin

TEST_PROGRAMS := mysql mariadb galera redis zookeeper chromium kcat python promtool docker-compose kustomize systemd
TRIAL_PROGRAMS := mysql mariadb redis django java rails php wordpress
LINT_PROGRAMS := golangci-lint shellcheck ruff mypy deno java checkstyle rubocop phpcs

# The scripts that write the decoder's samples.
SAMPLES := report/internal/decode/testdata

.PHONY: build programs test test-raced test-unraced trials lint demo simulate chaos queries test-matrix bench dist test-dist

build:
	CGO_ENABLED=0 go build -o bin/ ./cmd/cachecanal

# All that test, trials and lint need, in one go.
programs:
	@scripts/install.sh $(TEST_PROGRAMS) $(TRIAL_PROGRAMS) $(LINT_PROGRAMS)

# These tests mostly compute, which the race detector slows about tenfold. e2e runs init and the daemon under it.
UNRACED := ./cmd/... ./config ./invalidator/core/... ./report/discover/... ./report/drift ./simulator/...

# Many tests wait on servers, so more run at once than a small machine has cores. lint runs go vet.
test:
	@scripts/install.sh $(TEST_PROGRAMS)
	@$(MAKE) --no-print-directory --keep-going --jobs 2 test-raced test-unraced

test-raced:
	go test -vet=off -race -p 3 -parallel 6 -timeout 18m $$(go list ./... | grep -vxF "$$(go list $(UNRACED))")

test-unraced:
	go test -vet=off -p 1 $(UNRACED)

# Real applications under the daemon. A stale page fails it. With -race it reuses what test has compiled.
trials:
	@scripts/install.sh $(TRIAL_PROGRAMS)
	CI=true go test -race -tags trials -v -count 1 ./trials ./report/internal/decode

lint:
	@scripts/install.sh $(LINT_PROGRAMS)
	go vet -tags dist,trials ./...
	$(BIN)/golangci-lint run --build-tags dist,trials ./...
	$(BIN)/shellcheck scripts/*.sh .ci/run deploy/debian/*
	$(BIN)/ruff check --no-cache examples/pythonshop trials
	$(BIN)/ruff format --no-cache --diff examples/pythonshop trials
	$(BIN)/mypy --cache-dir /dev/null --config-file examples/pythonshop/pyproject.toml examples/pythonshop
	$(BIN)/mypy --cache-dir /dev/null --config-file trials/pyproject.toml trials/bookshop
	$(BIN)/ruff check --no-cache --config trials/pyproject.toml $(SAMPLES)
	$(BIN)/ruff format --no-cache --config trials/pyproject.toml --diff $(SAMPLES)
	$(BIN)/mypy --cache-dir /dev/null --config-file trials/pyproject.toml $(SAMPLES)/python
	$(BIN)/mypy --cache-dir /dev/null --config-file trials/pyproject.toml $(SAMPLES)/msgpack
	$(BIN)/phpcs
	$(BIN)/rubocop --cache false $(SAMPLES) trials
	$(BIN)/checkstyle -c .checkstyle.xml $(SAMPLES)/*/*.java
	$(BIN)/javac -Xlint:all,-serial,-path -Werror -d bin/classes -cp /usr/share/java/hibernate3.jar:/usr/share/java/spring3-context.jar $(SAMPLES)/java/*.java
	$(BIN)/javac -Xlint:all,-path -Werror -d bin/classes -cp /usr/share/java/jackson-core.jar:/usr/share/java/jackson-databind.jar:/usr/share/java/jackson-annotations.jar $(SAMPLES)/jackson/*.java
	DENO_NO_UPDATE_CHECK=1 $(BIN)/deno lint daemon/monitor/dashboard.js
	DENO_NO_UPDATE_CHECK=1 $(BIN)/deno check daemon/monitor/dashboard.js

# The daemon on real servers, under a small shop. ARGS=-keep leaves it running for your own SQL.
demo: build
	@scripts/install.sh database redis
	@go build -o bin/ ./examples/demo
	@bin/demo $(ARGS)

# The daemon's core in virtual time, under every fault. A violation prints as a script.
simulate:
	@go run ./simulator/faults/simulate -for $(or $(FOR),60s) -seed $(or $(SEED),1)

# Kills, pauses and cuts off every part under traffic, and judges each read and each cached key.
chaos:
	@scripts/install.sh mysql mariadb redis
	CI=true go test ./e2e -v -count 1 -timeout 0 -run TestChaos -chaos $(or $(FOR),30m) -seed $(or $(SEED),1)

# Generated schemas, queries and writes under a lagging daemon, with the server's answers as the right ones.
queries:
	@scripts/install.sh mysql mariadb redis
	CI=true go test ./e2e -v -count 1 -timeout 0 -run TestSeededQueries -writes $(or $(WRITES),1000000) -keys $(or $(KEYS),6) -seed $(or $(SEED),1)

# The tests that talk to servers, on each supported version of MySQL, MariaDB, Redis and Valkey.
test-matrix:
	scripts/test-matrix.sh $(ARGS)

bench:
	@scripts/install.sh mysql mariadb redis sysbench
	go run ./bench $(ARGS)

# Binaries for Linux and macOS, Debian packages and their checksums, in dist/.
dist:
	@scripts/install.sh goreleaser
	$(BIN)/goreleaser release --snapshot --clean --parallelism 1

# Installs that package, and the last commit with go install, outside the checkout, and runs both. It also
# gives the Kubernetes manifests to a real API server.
test-dist: dist
	@scripts/install.sh mariadb redis python kustomize kube-apiserver etcd
	CI=true go test -tags dist -count 1 -timeout 30m -run Dist ./deploy
