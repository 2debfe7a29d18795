# make bench measures cellkeep beside its peers. BENCH_FLAGS=--help lists its parts.

BENCH = CELLKEEP=$(abspath $(BUILD))/cellkeep PYTHONPATH=tests $(VENV)/bin/python -u
BENCH_CHART ?= $(BUILD)/performance.svg

.PHONY: bench bench-tools bench-density

bench-tools:
	@$(INSTALL_PACKAGES) build test bench
	@$(MAKE) -s -j$(JOBS) all $(VENV)/peers-installed

$(VENV)/peers-installed: tests/bench/requirements.txt $(VENV)/installed
	$(VENV)/bin/pip install -q --disable-pip-version-check -r $<
	@touch $@

bench: bench-tools
	@$(BENCH) -m bench.compare --chart $(BENCH_CHART) $(BENCH_FLAGS)

bench-density: bench-tools
	@$(BENCH) -m bench.density
