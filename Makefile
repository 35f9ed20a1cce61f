# `make help` lists the targets.

VERSION ?= dev
NODES ?= 1
GPUS ?= 2

CFLAGS ?= -O2 -g
C := $(CC) -std=c11 -D_GNU_SOURCE -Wall -Wextra -Werror $(CFLAGS)
SHARED := -shared -fPIC -fvisibility=hidden -Wl,-Bsymbolic
GO_BUILD := go build -ldflags '-X main.version=$(VERSION)'
# go-nvml wraps functions that its own header deprecates.
export CGO_CFLAGS ?= -O2 -g -Wno-deprecated-declarations
export PATH := $(CURDIR)/build/tools/bin:$(PATH)

.PHONY: help build sim demo test testbed test-gpu gpu-binaries lint format manifest image cluster-up cluster-down e2e clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "  %-13s %s\n", $$1, $$2}' Makefile

build: ## Build bin/gpufrac
	$(GO_BUILD) -o bin/ ./cmd/...

demo: build sim ## Share simulated GPUs through the real daemon, narrated
	@go run ./e2e/demo

test: testbed ## Run every test that needs no root
	go test -race -count=1 -parallel 6 ./...

# What the tests run: the simulator, and a daemon that reports data races.
testbed: sim
	go build -race -o build/race/ ./cmd/...

gpu-binaries: build build/sim/gpuload ## Build build/gpu, which can be copied to a machine with a GPU
	go test -c -tags gpu -o build/gpu/gpu.test ./e2e/gpu
	cp bin/gpufrac build/sim/gpuload build/gpu/

test-gpu: gpu-binaries ## Check the real driver; changes no GPU setting
	build/gpu/gpu.test -test.v

C_FILES = $(shell find e2e internal -name '*.[ch]')
SCRIPTS = .ci/run $(wildcard hack/*.sh e2e/cluster/*.sh)

lint: ## Run the linters and check that generated files are current
	hack/tools.sh lint
	go mod tidy -diff
	go vet -tags cluster,gpu,chart ./...
	golangci-lint run
	clang-format --dry-run --Werror $(C_FILES)
	shellcheck $(SCRIPTS)
	go test -count=1 -tags chart ./deployments/...

format: ## Format the Go and C code
	golangci-lint fmt
	clang-format -i $(C_FILES)

manifest: ## Make deployments/gpufrac.yaml from the chart
	helm template gpufrac deployments/chart --namespace gpufrac >deployments/gpufrac.yaml

image: build ## Build build/gpufrac.tar, the image localhost/gpufrac:dev, without Docker
	@mkdir -p build
	go run ./hack/image -o build/gpufrac.tar -tag localhost/gpufrac:$(VERSION) -entrypoint gpufrac bin/gpufrac

cluster-up: image sim ## Start a private Kubernetes with NODES nodes of GPUS simulated H100s (root)
	hack/tools.sh cluster
	go build -o build/tools/bin/ github.com/NVIDIA/nvidia-container-toolkit/cmd/nvidia-cdi-hook
	go run ./hack/image -o build/gpufrac-demo.tar -tag localhost/gpufrac-demo:dev -busybox build/sim/gpuload
	e2e/cluster/cluster.sh up $(NODES) $(GPUS)

cluster-down: ## Remove that cluster
	e2e/cluster/cluster.sh down

e2e: ## Run the scenarios on that cluster, starting it if need be (root)
	e2e/cluster/cluster.sh running || $(MAKE) cluster-up
	go test -count=1 -timeout 25m -v -tags cluster -bench . -benchtime 5x ./e2e/cluster

clean: ## Remove what was built, but for the installed tools
	! e2e/cluster/cluster.sh running
	rm -rf bin $(filter-out build/tools,$(wildcard build/*))

# The simulated driver.
SIM := e2e/sim/state.c e2e/sim/timeslice.c
sim: $(addprefix build/sim/,libcuda.so libnvidia-ml.so libnvidia-ml-sparse.so gpusim gpuload)

build/sim:
	mkdir -p $@

build/sim/libcuda.so: $(SIM) $(wildcard e2e/sim/cuda*.c e2e/sim/*.h) | build/sim
	$(C) $(SHARED) -Wl,-soname,libcuda.so.1 -o $@ $(filter %.c,$^) -ldl -lpthread

build/sim/libnvidia-ml.so build/sim/libnvidia-ml-sparse.so: $(SIM) e2e/sim/nvml.c e2e/sim/state.h | build/sim
	$(C) $(SHARED) $(if $(findstring sparse,$@),-DSPARSE) -Wl,-soname,libnvidia-ml.so.1 -o $@ $(filter %.c,$^) -ldl -lpthread

build/sim/gpusim: $(SIM) e2e/sim/gpusim.c e2e/sim/state.h | build/sim
	$(C) -o $@ $(filter %.c,$^) -ldl -lpthread

build/sim/gpuload: e2e/gpuload/gpuload.c | build/sim
	$(C) -o $@ $< -ldl
