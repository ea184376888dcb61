# The work is in hack/, so that this file stays a list of names.

.PHONY: help run build deps generate lint test test-full test-deps bench clean

help: ## Show this list
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-10s %s\n", $$1, $$2 }' Makefile

run: build ## Install what is missing, prepare base and serve
	@hack/run

build: ## Write bin/coppice and bin/coppice-guest
	@hack/build

deps: ## Install the host programs that Coppice uses, and QEMU
	@hack/install host qemu

generate: ## Write the CRDs and the generated code
	@hack/generate

lint: ## Check Go (for Linux and FreeBSD), shell and TypeScript
	@hack/lint

test: test-deps ## Run the tests, all but the slow suites
	@hack/test

test-full: test ## Also test on Debian 12's kernel, with cgroup v2 and systemd, in QEMU
	@hack/qemu-guest
	@hack/test ./test/qemu

test-deps: build ## Fetch the tools, SDKs and templates that the tests use
	@hack/test-deps

bench: test-deps ## Measure Coppice beside runc and runsc
	@hack/bench

clean: ## Remove what was built in this checkout
	rm -rf bin test/node_modules
