# `make help` lists the targets.

VERSION ?= dev
NODES ?= 1
GPUS ?= 2
# What the test cluster's nodes have: sim, or real for NVIDIA's own libraries.
DRIVER ?= sim
# What it runs: dev for this tree, or release for the last release.
BUILD ?= dev
SEED ?= 1
PODS ?= 500
SCENES ?= all
DAY ?= 1m
WITHOUT ?= true
FUZZTIME ?= 40s
# make dist builds the plugin for each of these, and an image for each that is Linux.
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64

# OUT and CFLAGS make other builds of the C code, as for the sanitizers.
OUT ?= build
CFLAGS ?= -O2 -g
C := $(CC) -std=gnu11 -D_GNU_SOURCE -Wall -Wextra -Werror $(CFLAGS)
SHARED := -shared -fPIC -fvisibility=hidden -Wl,-Bsymbolic
# Every Go command takes the flags of a release, so that all share one compilation. Without two libraries' templates the linker
# can drop the methods that nothing calls, a third of the program. The last two tags keep it off glibc's name services.
TAGS := grpcnotrace,urfave_cli_no_template,netgo,osusergo
export GOFLAGS := $(shell go env GOFLAGS) -trimpath -tags=$(TAGS)
# go-nvml wraps functions that its own header deprecates.
export CGO_CFLAGS ?= -O2 -g -Wno-deprecated-declarations
export PATH := $(CURDIR)/build/tools/bin:$(PATH)
# The linter's cache holds absolute paths, so two checkouts that share one get each other's findings.
export GOLANGCI_LINT_CACHE := $(CURDIR)/build/lint-cache

.PHONY: help build sim demo test fuzz testbed c-testbed test-toolchain bench bench-packing bench-elastic bench-latency test-gpu gpu-binaries lint format manifest image dist test-dist cluster-up cluster-down e2e e2e-slow e2e-kueue e2e-schedulers test-autoscaler chaos bench-cluster bench-teams clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "  %-15s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

build: interposer ## Build the programs into bin and, in lib/gpufrac, the interposer
	install -D -t lib/gpufrac $(INTERPOSER)
	go build -ldflags '-X main.version=$(VERSION)' -o bin/ ./cmd/...

demo: build sim ## Share simulated GPUs through the real daemon, narrated
	@go run ./e2e/demo

test: testbed ## Run every test that needs no root
	go test -race -count=1 -parallel 6 ./...

fuzz: ## Fuzz each parser for FUZZTIME; what fails is saved under testdata/fuzz
	grep -rHoE --include '*_test.go' '^func Fuzz\w+' internal plugin sharing | while IFS=': ' read -r file _ name; do \
		go test "./$${file%/*}" -run '^$$' -fuzz "^$$name$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 20x $(FUZZFLAGS) || exit; \
	done

# What the tests run: the simulator, and a daemon that reports data races.
c-testbed: sim interposer $(OUT)/sim/probe
testbed: c-testbed
	go build -race -o build/race/ ./cmd/gpufrac ./e2e/stockplugin

test-toolchain: ## Test the interposer under sanitizers, on glibc 2.17, on arm64 and against CUDA, and the Go code's types on PLATFORMS
	hack/tools.sh toolchain
	PLATFORMS='$(PLATFORMS)' go test -count=1 -tags $(TAGS),toolchain ./internal/host/interposer ./hack

bench: build testbed ## Measure the daemon, beside the plugin in OTHER if given; then the interposer, shares of time and the extender
	go run ./e2e/bench -other '$(OTHER)'
	go test -run '^$$' -bench . -benchtime 200x ./internal/daemon
	go test -p 1 -timeout 0 -run '^$$' -bench . -benchtime 1x ./internal/host/interposer ./e2e/scenarios
	go test -p 1 -run '^$$' -bench FilterAndScore -benchtime 5000x ./internal/controller
	go test -p 1 -run '^$$' -bench . -skip FilterAndScore -benchtime 200x ./internal/controller
	go test -p 1 -run '^$$' -bench . -benchtime 1x ./internal/cli/consolidate ./internal/rightsize

bench-packing: ## Replay the trace in NODES_CSV and PODS_CSV through the extender's packing
	@go run ./e2e/replay -nodes '$(NODES_CSV)' -pods '$(PODS_CSV)'

bench-elastic: ## Replay the serving trace in TRACE through borrowing, swapping and rightsizing
	@go run ./e2e/elastic -trace '$(TRACE)'

bench-latency: gpu-binaries sim ## Measure a light server beside trainers on the simulator; LATENCY may hold -for and -cases
	@build/gpu/latency $(LATENCY)

gpu-binaries: build build/sim/gpuload build/sim/probe ## Build build/gpu, which can be copied to a machine with a GPU
	go test -c -tags $(TAGS),gpu -o build/gpu/gpu.test ./e2e/gpu
	go build -o build/gpu/ ./e2e/latency
	cp bin/gpufrac build/sim/gpuload build/sim/probe e2e/gpu/*.py build/gpu/
	cp -rT lib/gpufrac build/gpu/interposer

test-gpu: gpu-binaries ## Check the real driver; changes no GPU setting
	build/gpu/gpu.test -test.v
	build/gpu/latency -driver-root / $(LATENCY)

C_FILES = $(shell find e2e internal -name '*.[ch]')
SCRIPTS = .ci/run $(wildcard hack/*.sh e2e/*/*.sh)

# Go caches cgo's output with the path of the checkout that made it, and vet fails once that is gone. This flag only changes the cache's key.
lint: export GOFLAGS += -gcflags=gpufrac/nvml=-D=$(CURDIR)
lint: ## Run the linters and check that generated files are current
	hack/tools.sh lint
	go mod tidy -diff
	go vet -tags $(TAGS),cluster,cgroup2,upgrade,compat,gpu,chart,toolchain,real ./...
	golangci-lint run --build-tags $(TAGS)
	clang-format --dry-run --Werror $(C_FILES)
	shellcheck $(SCRIPTS)
	ruff check --no-cache && ruff format --no-cache --check
	go test -count=1 -tags $(TAGS),chart ./deployments/...

format: ## Format the Go, C and Python code
	golangci-lint fmt
	clang-format -i $(C_FILES)
	ruff format --no-cache

manifest: ## Make deployments/gpufrac.yaml from the chart
	(cat deployments/namespace.yaml && helm template gpufrac deployments/chart --namespace gpufrac --no-hooks) >deployments/gpufrac.yaml

image: build ## Build build/gpufrac.tar, the image localhost/gpufrac:dev, without Docker
	@mkdir -p build
	go run ./hack/image -o build/gpufrac.tar -tag localhost/gpufrac:$(VERSION) -entrypoint gpufrac -copy lib=/usr/lib bin/gpufrac bin/gpufrac-node

dist: ## Fill dist/ with the images, the chart, the manifest and the plugin, at VERSION, for PLATFORMS
	hack/dist.sh all '$(VERSION)' $(PLATFORMS)
	rm -rf dist && mv build/dist/out dist
	@ls dist/*

test-dist: ## Install this machine's dist files on a bare, hardened cluster, as the README and the docs say, and share a GPU (root)
	hack/dist.sh all 0.0.1-trial linux/$$(go env GOHOSTARCH)
	$(MAKE) cluster-up BARE=1 HARDENED=1 NODES=1
	trap 'e2e/cluster/cluster.sh down' EXIT; build/cluster/run hack/try-dist.sh build/dist/out 0.0.1-trial

cluster-up: $(if $(BARE),,$(if $(filter release,$(BUILD)),release-image,image)) sim $(if $(filter real,$(DRIVER)),real) ## Start a private Kubernetes with NODES nodes of GPUS simulated H100s, or of one A10 with DRIVER=real; BARE=1 leaves gpufrac out (root)
	hack/tools.sh cluster
	$(if $(CRUN),hack/tools.sh crun)
	go build -o build/tools/bin/ github.com/NVIDIA/nvidia-container-toolkit/cmd/nvidia-cdi-hook ./e2e/stockplugin
	go run ./hack/image -o build/gpufrac-demo.tar -tag localhost/gpufrac-demo:dev -busybox build/sim/gpuload
	$(MAKE) build/kube-scheduler.tar $(if $(filter real,$(DRIVER)),$R/gpufrac-torch.tar)
	DRIVER=$(DRIVER) BUILD=$(BUILD) e2e/cluster/cluster.sh up $(NODES) $(GPUS)

# true brings a C library, which the stand-in for the kernel module needs in every container.
build/kube-scheduler.tar:
	go run ./hack/image -o $@ -tag localhost/kube-scheduler:$$(kube-scheduler --version | grep -oE 'v[0-9]+\.[0-9]+\.[0-9]+') $$(command -v kube-scheduler) /usr/bin/true

cluster-down: ## Remove that cluster
	e2e/cluster/cluster.sh down

e2e: ## Run the scenarios on that cluster, starting it if need be (root)
	e2e/cluster/cluster.sh running $(BUILD) || $(MAKE) cluster-up NODES=3
	go test -count=1 -timeout 40m -v -tags $(TAGS),cluster ./e2e/cluster -skip '^Test(Kueue|Schedulers|Slow)'

e2e-slow: ## Run there the scenarios that take too long for CI (root)
	e2e/cluster/cluster.sh running $(BUILD) || $(MAKE) cluster-up NODES=3
	go test -count=1 -timeout 60m -v -tags $(TAGS),cluster ./e2e/cluster -run '^TestSlow'

e2e-kueue: ## Build Kueue, and run the quota examples under it there (root)
	hack/tools.sh kueue
	e2e/cluster/cluster.sh running $(BUILD) || $(MAKE) cluster-up NODES=3
	go test -count=1 -timeout 40m -v -tags $(TAGS),cluster ./e2e/cluster -run '^TestKueue'

e2e-schedulers: ## Build Volcano and KAI, and run their examples, queues, gangs and preemption there (root)
	hack/tools.sh volcano
	hack/tools.sh kai
	e2e/cluster/cluster.sh running $(BUILD) || $(MAKE) cluster-up NODES=3
	go test -count=1 -timeout 40m -v -tags $(TAGS),cluster ./e2e/cluster -run '^TestSchedulers'

# It is a module of its own, so that the product does not depend on Kubernetes' internals. -mod=mod lets it follow the product's go.mod.
test-autoscaler: ## Run the controller against cluster-autoscaler's own simulation, which it builds
	go -C e2e/autoscaler test -mod=mod -count=1 ./...

chaos: ## Run PODS pods there, on BUILD, in SCENES and among the faults that SEED draws, or only those named FAULTS (root)
	e2e/cluster/cluster.sh running $(BUILD) || $(MAKE) cluster-up NODES=3
	go test -count=1 -timeout 0 -v -tags $(TAGS),cluster ./e2e/cluster -run '^TestChaos$$' -chaos.seed $(SEED) -chaos.pods $(PODS) -chaos.scenes '$(SCENES)' -chaos.faults '$(FAULTS)'

bench-cluster: ## Measure deadlines on that cluster (root)
	e2e/cluster/cluster.sh running $(BUILD) || $(MAKE) cluster-up NODES=3
	go test -tags $(TAGS),cluster -run '^$$' -bench . -skip Teams -benchtime 5x ./e2e/cluster

# On fewer GPUs a single job moves a team's share of the week by points.
bench-teams: GPUS = 4
bench-teams: ## Play there a week of three teams under Kueue, with fair share and, unless WITHOUT=false, without; a DAY lasts 1m (root)
	hack/tools.sh kueue
	e2e/cluster/cluster.sh running $(BUILD) || $(MAKE) cluster-up NODES=3 GPUS=$(GPUS)
	go test -timeout 0 -tags $(TAGS),cluster -run '^$$' -bench Teams -benchtime 1x ./e2e/cluster -teams.day $(DAY) -teams.seed $(SEED) -teams.without=$(WITHOUT)

clean: ## Remove what was built, but for the installed tools
	! e2e/cluster/cluster.sh running
	rm -rf bin dist lib $(filter-out build/tools,$(wildcard build/*))

include internal/host/interposer/lib/lib.mk e2e/sim/sim.mk e2e/real/real.mk e2e/cluster/cgroup2.mk e2e/compat/compat.mk
