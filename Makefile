export CGO_ENABLED := 0

.PHONY: build
build:
	go build -o bin/imgtool ./cmd/imgtool
	go run ./ci/prebuild bin $(shell go env GOARCH)
