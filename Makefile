export CGO_ENABLED := 0
# An ordinary user's PATH leaves out runc and the other programs in sbin.
export PATH := $(PATH):/usr/sbin:/sbin

# Tests move XDG_CACHE_HOME, and Go's own cache would follow it and start cold.
export GOCACHE := $(shell go env GOCACHE)

PREFIX ?= /usr/local
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)
GOOS := $(shell go env GOOS)
GOARCH := $(shell go env GOARCH)
LDFLAGS = -X main.version=$(VERSION)

# The helper programs run here, whatever the release is for.
HOST_GO := GOOS= GOARCH= go
RELEASE = imgtool-$(VERSION)-$(GOOS)-$(GOARCH)
DIST ?= dist

.PHONY: build images unit test test-cluster race bench lint install dist clean

# bin/imgtool, with this machine's gate layer beside it.
build:
	go build -ldflags '$(LDFLAGS)' -o bin/imgtool ./cmd/imgtool
	$(HOST_GO) run ./ci/prebuild bin gate-$(GOARCH)

images: build
	@ci/setup images
	bin/imgtool build
	bin/imgtool verify out/sandbox out/seat

# Go's test cache can't see the programs that the tests build and run, and make lint has vet.
GO_TEST := test -count 1 -vet off

# The tests that are quick and need only Go and git. ci/testenv skips the others under -short.
unit:
	go $(GO_TEST) -short ./...

# Several packages' tests need the other architecture's gate and a -trimpath build. With a cold
# Go cache each would compile them at the same time, so that is done first. Many tests mostly
# wait, so twice as many run at once as there are cores.
test: build
	@ci/setup test
	@ci/setup conda
	$(call release,bin/release)
	go $(GO_TEST) -parallel $$((2 * $$(nproc))) -timeout 60m ./...

# --engine kubernetes, on a cluster of two nodes. It has no route out, so its tests are compiled first.
test-cluster: bin/cluster/test
	@ci/setup cluster
	ci/cluster/start bin/cluster/test -test.parallel 8 -test.timeout 20m

bin/cluster/test: build
	go test -c -vet off -tags cluster -o $@ ./ci/cluster

# The race detector, on the code that serves many clients at once.
race:
	@ci/setup race
	@ci/setup conda
	CGO_ENABLED=1 go $(GO_TEST) -race ./shim/keeper/... ./shim/audit ./internal/history/... ./run/... ./cmd/deny-gate-keeper

BENCHMARKS = -test.timeout 90m -test.run '^$$' -test.bench '$(or $(BENCH),.)' -test.benchtime 1x
bench: bin/cluster/test
	@ci/setup test
	if bin/cluster/test -test.list '$(or $(BENCH),.)' | grep -q ^Benchmark; then ci/setup cluster && ci/cluster/start bin/cluster/test $(BENCHMARKS); fi; \
	cluster=$$?; go test ./ci/bench $(BENCHMARKS) && exit $$cluster

lint:
	@ci/setup lint
	go vet -tags cluster ./...
	GOOS=darwin go vet ./cmd/imgtool
	go tool -modfile ci/tools/go.mod golangci-lint run
	shellcheck $$(git grep -lE '^(#!.*[/ ](ba)?sh$$|# shellcheck shell=)' -- ':!*.go' ':!*.md' ':!*.nix' ':!*.yaml' ':!*.txt*')

# $(call release,DIR) writes imgtool and both gate layers to DIR.
define release
	mkdir -p '$(1)'
	go build -trimpath -ldflags '-s -w $(LDFLAGS)' -o '$(1)/imgtool' ./cmd/imgtool
	$(HOST_GO) run ./ci/prebuild '$(1)' gate-amd64 gate-arm64
endef

install:
	$(call release,$(DESTDIR)$(PREFIX)/lib/imgtool)
	cd '$(DESTDIR)$(PREFIX)' && \
	mkdir -p bin share/bash-completion/completions share/zsh/site-functions share/fish/vendor_completions.d share/doc/imgtool && \
	ln -sf ../lib/imgtool/imgtool bin/imgtool && \
	bin/imgtool completion bash >share/bash-completion/completions/imgtool && \
	bin/imgtool completion zsh >share/zsh/site-functions/_imgtool && \
	bin/imgtool completion fish >share/fish/vendor_completions.d/imgtool.fish
	cp -R README.md LICENSE docs '$(DESTDIR)$(PREFIX)/share/doc/imgtool'

# An archive that needs no Go toolchain, so on Linux it holds the pinned buildkitd too.
dist:
	rm -rf '$(DIST)/$(RELEASE)'
	$(call release,$(DIST)/$(RELEASE))
	$(if $(filter linux,$(GOOS)),$(HOST_GO) run ./ci/prebuild '$(DIST)/$(RELEASE)' buildkitd-$(GOARCH))
	cp -R README.md LICENSE docs '$(DIST)/$(RELEASE)'
	tar -C '$(DIST)' -czf '$(DIST)/$(RELEASE).tar.gz' '$(RELEASE)'
	rm -rf '$(DIST)/$(RELEASE)'

clean:
	rm -rf bin out dist
