# Every target does its own set-up. Paths are relative, so that the checkout's may hold spaces.
BIN := .venv/bin
INSTALLED := .venv/.installed
# The peers have an environment of their own, so that their dependencies cannot change what is tested.
BENCH := .venv-bench
PIP_INSTALL := -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
export PATH := $(CURDIR)/$(BIN):$(PATH):/usr/sbin:$(CURDIR)/.venv/tools/bin

protoc = $(BIN)/python -m grpc_tools.protoc -Iprotos --python_out=$(1) --grpc_python_out=$(1) \
	--mypy_out=quiet:$(1) --mypy_grpc_out=quiet:$(1) protos/waypost/v1/*.proto

.PHONY: install run demo demo-worker demo-team demo-tickets test proto lint bench chaos soak dump

install: $(INSTALLED)
	@sh scripts/provide.sh postgres curl

run: install
	$(BIN)/waypost serve $(ARGS)

demo: install
	$(BIN)/waypost demo

demo-worker: install
	$(BIN)/python examples/worker/demo.py

demo-team: install
	$(BIN)/python examples/team/demo.py

demo-tickets: install
	$(BIN)/python examples/tickets/demo.py

# Tests start Python hundreds of times, so bytecode is cached. They also wait a lot, so two cores take four processes.
test: install
	@sh scripts/provide.sh pgbouncer nginx bsdtar busybox dash zsh grpcurl promtool
	PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest $(or $(ARGS),--numprocesses 4 --dist loadfile)

proto: $(INSTALLED)
	rm -f service/waypost/v1/*_pb2*
	$(call protoc,service)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	cd protos && ../$(BIN)/buf lint && ../$(BIN)/buf breaking --against released.binpb
	@fresh=$$(mktemp -d) && trap 'rm -rf "$$fresh"' EXIT && $(call protoc,"$$fresh") && \
		diff -rq -x __init__.py -x __pycache__ "$$fresh/waypost/v1" service/waypost/v1 || \
		{ echo 'The generated code is not current: run `make proto`.' >&2; exit 1; }

bench: install $(BENCH)/.installed
	@sh scripts/provide.sh restate-server
	$(BENCH)/bin/python -m benchmarks $(ARGS)

chaos: install
	$(BIN)/python -m tests.chaos $(ARGS)

soak: install
	$(BIN)/python -m tests.chaos.soak $(ARGS)

dump: install
	$(BIN)/python -m tests.stored.write

$(INSTALLED): pyproject.toml constraints.txt
	@sh scripts/provide.sh venv
	$(BIN)/python $(PIP_INSTALL) --editable '.[dev,mcp,otel]'
	@touch $@

$(BENCH)/.installed: $(INSTALLED)
	$(BIN)/python -m venv $(BENCH)
	$(BENCH)/bin/python $(PIP_INSTALL) --editable '.[bench,mcp]'
	@touch $@
