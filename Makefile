VERSION ?= $(shell sed -n 's/^version: //p' charts/gpufence/Chart.yaml)
LDFLAGS := -s -w -X github.com/gpufence/gpufence/cmd/internal/program.version=$(VERSION)

# gRPC comes with Google's SDK. Its tracing pages use templates, which stop the linker from dropping 11 MB of unused methods.
BUILD_FLAGS := -trimpath -tags grpcnotrace -ldflags '$(LDFLAGS)'

IMAGE ?= gpufence:$(VERSION)
ARCH ?= $(shell go env GOARCH)
DOCKER ?= docker

DIST ?= dist
PLATFORMS ?= linux-amd64 linux-arm64 darwin-amd64 darwin-arm64
HELM ?= helm
WHEEL ?= python3 -m pip wheel

GOLANGCI_LINT_VERSION := 2.12.2
GOLANGCI_LINT_HOME := .tools/golangci-lint-$(GOLANGCI_LINT_VERSION)
GOLANGCI_LINT ?= $(GOLANGCI_LINT_HOME)/bin/golangci-lint
CONTROLLER_GEN ?= go run sigs.k8s.io/controller-tools/cmd/controller-gen@v0.23.0

.PHONY: build image dist demo demo-torch dev generate bench bench-local bench-kind clean
.PHONY: test test-build test-unit test-processes test-slow test-stores test-frameworks repeat simulate compat chaos nfs mutants fuzz e2e e2e-quick e2e-schedulers tutorial controllers lint python

build: ## Build the three programs into bin/
	CGO_ENABLED=0 go build $(BUILD_FLAGS) -o bin/ ./cmd/...

image: ## Build the image IMAGE for ARCH, amd64 or arm64
	CGO_ENABLED=0 GOOS=linux GOARCH=$(ARCH) go build $(BUILD_FLAGS) -o bin/linux-$(ARCH)/ ./cmd/...
	$(DOCKER) build --platform linux/$(ARCH) --file Dockerfile --tag '$(IMAGE)' bin/linux-$(ARCH)

dist: ## Build a release into DIST: the CLI and the image for PLATFORMS, the chart, the wheel and their checksums
	@grep -qxF 'appVersion: $(VERSION)' charts/gpufence/Chart.yaml && grep -qxF 'version: $(VERSION)' charts/gpufence/Chart.yaml && \
	  grep -qxF '__version__ = "$(VERSION)"' fencing/python/src/gpufence/__init__.py || \
	  { echo 'Chart.yaml and the Python package must all say version $(VERSION)' >&2; exit 1; }
	mkdir -p '$(DIST)' && rm -f '$(DIST)'/gpufence-* '$(DIST)'/SHA256SUMS
	$(MAKE) -j1 $(addprefix dist-cli-,$(PLATFORMS)) $(addprefix dist-image-,$(filter linux-%,$(PLATFORMS)))
	$(HELM) package charts/gpufence --destination '$(DIST)'
	$(WHEEL) --quiet --no-deps --wheel-dir '$(DIST)' ./fencing/python && rm -rf fencing/python/build
	cd '$(DIST)' && sha256sum gpufence-* >SHA256SUMS

dist-cli-%:
	CGO_ENABLED=0 GOOS=$(word 1,$(subst -, ,$*)) GOARCH=$(word 2,$(subst -, ,$*)) go build $(BUILD_FLAGS) -o bin/$*/ ./cmd/gpufence
	tar -C bin/$* --owner 0 --group 0 -czf '$(DIST)/gpufence-$(VERSION)-$*.tar.gz' gpufence

# Each architecture is saved under the same tag, which must not be left on a foreign image.
dist-image-linux-%:
	$(MAKE) image ARCH=$*
	$(DOCKER) save --output '$(DIST)/gpufence-$(VERSION)-image-$*.tar' '$(IMAGE)'
	$(if $(filter $(ARCH),$*),,$(DOCKER) rmi '$(IMAGE)')

demo: ## Kill a host and a leader on a local control plane, and narrate what follows
	@echo "Building; the first time takes a few minutes."
	@CGO_ENABLED=0 go build -trimpath -o bin/ ./e2e/demo
	@bin/demo

demo-torch: python ## Show a PyTorch job's loss carrying on through a host's death
	@CGO_ENABLED=0 go build -trimpath -o bin/ ./e2e/demo
	@bin/demo -torch

dev: ## Leave the demo's set-up running to play with
	@CGO_ENABLED=0 go build -trimpath -o bin/ ./e2e/demo
	@bin/demo -dev

# `make lint` does the vetting. Each new set of build flags compiles every dependency again, so there are only these two.
TEST := go test -race -vet off -count 1 $(TEST_FORMAT)
# This is for what the race detector would only slow down.
PLAIN_TEST := CGO_ENABLED=0 go test -trimpath -vet off -count 1 $(TEST_FORMAT)
# This runs a command that prints `go test -json`, and ends by naming what failed or was skipped.
SUMMARY := go run -trimpath ./e2e/summary

test: ## Run the unit tests, the simulation and the tests of real processes, and count the results
	@$(SUMMARY) $(MAKE) -j1 --no-print-directory TEST_FORMAT=-json test-unit simulate test-processes

# Everything is compiled before any test runs, so that no compiler starves one.
test-build:
	go list -race -export -test ./... >/dev/null

test-unit: test-build ## Run only the unit tests
	$(TEST) $$(go list ./... | grep -v -e /e2e/ -e /simulation)

# Suites that start daemons run one at a time. Each parallel test has a control plane of its own.
test-processes: test-build
	$(TEST) -p 1 -parallel 4 -timeout 30m ./e2e/...

test-slow: test-build ## Run the integration tests, with those that depend on real time
	$(SUMMARY) $(TEST) -json -parallel 4 -timeout 40m ./e2e/integration -slow
	SLOW=1 PYTEST_ADDOPTS='-k "nothing_grows or test_example"' $(SUMMARY) $(TEST) -json -timeout 20m ./e2e/python

test-stores: ## Run the stores' contract, races and whole jobs on MinIO, fake-gcs-server and Azurite; needs npm
	$(SUMMARY) env $(PLAIN_TEST) -json -tags stores -timeout 30m -run EveryCloud ./e2e/integration

PYTHON_SUITE := $(SUMMARY) env $(PLAIN_TEST) -json -timeout 40m ./e2e/python

test-frameworks: ## Run the Python adapters with JAX, with every launcher and store, and with the oldest libraries
	$(PYTHON_SUITE) -environment environments/jax.txt -suite tests/jax_suite.py
	$(PYTHON_SUITE) -environment environments/buckets.txt -suite tests/stores_suite.py
	PYTEST_ADDOPTS='-k "lightning or transformers or accelerate or dcp or torch"' $(PYTHON_SUITE) -environment environments/oldest.txt

RUN ?= .
COUNT ?= 100

repeat: ## Run the tests of PACKAGE that match RUN, COUNT times on each of 1, 2 and 8 threads
	$(if $(PACKAGE),,$(error name a package, as in: make repeat PACKAGE=./lease/stream RUN=Ticket))
	$(TEST) -count $(COUNT) -cpu 1,2,8 -shuffle on -timeout 0 -run '$(value RUN)' $(PACKAGE)

simulate: ## Run SCHEDULES seeded schedules of faults against the deciding code, or replay one SEED
	$(PLAIN_TEST) -v -timeout 0 -tags simulation ./coordinator/internal/simulation $(if $(SCHEDULES),-schedules $(SCHEDULES)) $(if $(SEED),-run Guarantees -seed $(SEED))

compat: ## Build each release from git, and check that today's code keeps its promises
	$(PLAIN_TEST) -parallel 3 -timeout 20m -tags compat ./e2e/compat

# The namespaces give it a disk of its own to fill, without root, and let no process outlive it.
chaos: ## Break real processes at random for two minutes, or until there have been FAULTS faults
	$(PLAIN_TEST) -v -timeout 0 -tags chaos -run Chaos -exec 'unshare --map-root-user --pid --kill-child --mount-proc' ./e2e/chaos $(if $(FAULTS),-faults $(FAULTS))

nfs: ## Race, freeze and cut off two NFS clients and their server, under QEMU; needs Debian 12
	$(PLAIN_TEST) -v -timeout 50m -tags nfs ./e2e/nfs $(if $(ROUNDS),-rounds $(ROUNDS))

mutants: ## Take out one protection at a time, and print which tests notice
	CGO_ENABLED=0 go run -trimpath ./e2e/mutants

FUZZ_TIME ?= 30s

fuzz: ## Fuzz each parser for FUZZ_TIME
	set -e; for package in fencing fencing/store fencing/ledger coordinator/internal/server coordinator/internal/webhook; do \
	  $(PLAIN_TEST) -run '^$$' -fuzz . -fuzztime $(FUZZ_TIME) -fuzzminimizetime 100x ./$$package; done

e2e: ## Install a release on a new kind cluster, and break things; needs Docker
	$(PLAIN_TEST) -tags kind -timeout 35m -v ./e2e/kind $(E2E_FLAGS)

e2e-quick: ## Run the few kind tests that CI runs, on one installation
	$(SUMMARY) env $(PLAIN_TEST) -json -tags kind -short -timeout 20m ./e2e/kind $(E2E_FLAGS)

e2e-schedulers: controllers ## Run the examples on kind under real JobSet, Kubeflow Trainer, Kueue and PyTorchJob; needs Docker
	$(PLAIN_TEST) -tags kind,schedulers -timeout 75m -v -run Schedulers ./e2e/kind $(E2E_FLAGS)

tutorial: ## Run the commands of docs/tutorial.md, and check their output; needs Docker and micromamba
	$(PLAIN_TEST) -tags kind -timeout 40m -v ./e2e/tutorial

controllers: $(addprefix bin/controllers/,$(notdir $(wildcard e2e/controllers/*))) ## Build those, and cert-manager, from their modules

bin/controllers/%: e2e/controllers/%/*
	CGO_ENABLED=0 go build -C e2e/controllers/$* -trimpath -ldflags '-s -w' -o '$(CURDIR)/$@' $(if $(filter %.go,$^),.,tool)

# With -trimpath as in `build`, so that the two share a build cache.
lint: python $(filter $(GOLANGCI_LINT_HOME)/%,$(GOLANGCI_LINT)) ## Run the linters
	bin/test-python -m ruff check .
	bin/test-python -m ruff format --check .
	bin/test-python -m mypy --config-file fencing/python/pyproject.toml
	CGO_ENABLED=0 GOFLAGS="$$(go env GOFLAGS) -trimpath" $(GOLANGCI_LINT) run

$(GOLANGCI_LINT_HOME)/bin/golangci-lint:
	micromamba create -y -q -p '$(CURDIR)/$(GOLANGCI_LINT_HOME)' --override-channels -c conda-forge golangci-lint=$(GOLANGCI_LINT_VERSION)

python: ## Make the environment with PyTorch and the Python linters; bin/test-python runs its Python
	CGO_ENABLED=0 go build -trimpath -o bin/test-python ./e2e/python
	bin/test-python --version

generate: ## Regenerate the CRD, its deep-copy code, and the references in docs/
	$(CONTROLLER_GEN) object crd paths=./coordinator/api/... output:crd:dir=charts/gpufence/files
	$(PLAIN_TEST) -run ReferenceIsCurrent ./coordinator/internal/metrics ./cmd/gpufence -update
	$(PLAIN_TEST) -run ReferenceIsCurrent ./e2e/manual -update

BENCH := $(PLAIN_TEST) -p 1 -run '^$$' -timeout 2h

bench: bench-local bench-kind ## Measure every figure in docs/performance.md; it takes about three hours

bench-local:
	$(BENCH) -bench 'Heartbeat|FleetReturns' ./lease/liveness
	$(BENCH) -bench 'RecordGaps' -benchtime 1x ./e2e/integration
	$(BENCH) -bench 'Detector' -benchtime 1x ./lease/liveness
	$(BENCH) -bench 'LedgerLength' -benchtime 50x ./fencing/ledger
	$(BENCH) -bench 'GangCost|StagedRestart' -benchtime 1x ./fencing/ledger
	$(BENCH) -tags stores -bench 'BesideRclone' -benchtime 3x ./e2e/integration
	$(BENCH) -tags compat -bench 'StartUp' -benchtime 500x ./e2e/compat
	$(BENCH) -bench 'IdleGang' -benchtime 1x ./e2e/integration
	$(BENCH) -bench 'HostDeath|Handover|HostAndLeader|Save' -benchtime 10x ./e2e/integration
	$(BENCH) -bench 'Goodput|SnapshotSlowdown' -benchtime 5x ./e2e/integration
	$(BENCH) -bench 'SnapshotPause|Step' -benchtime 1x ./e2e/integration
	$(BENCH) -bench 'Transfer' -benchtime 5x ./fencing/internal/snapshot/peer
	$(BENCH) -bench 'BenchmarkGang|MassDeath' -benchtime 3x ./e2e/integration
	$(BENCH) -bench 'Check|FastProfile|Fleet|CoordinatorsLost' -benchtime 1x ./e2e/integration

bench-kind:
	$(BENCH) -tags kind -bench . -benchtime 5x ./e2e/kind

clean:
	rm -rf bin dist artifacts
