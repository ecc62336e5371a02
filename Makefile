TOOLS := $(or $(CACHECANAL_TOOLS),$(HOME)/.cache/cachecanal)

.PHONY: build test lint

build:
	CGO_ENABLED=0 go build -o bin/ ./cmd/cachecanal

test:
	@scripts/install.sh mysql mariadb redis zookeeper chromium
	go test -race -parallel 6 -timeout 18m ./...

lint:
	@scripts/install.sh golangci-lint shellcheck
	go vet ./...
	$(TOOLS)/bin/golangci-lint run ./...
	$(TOOLS)/bin/shellcheck scripts/*.sh .ci/run
