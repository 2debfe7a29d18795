# CPython's own regression suite, outside a session and inside one. It takes about a quarter of an hour on two cores.
.PHONY: test-cpython
test-cpython: $(PROGRAMS) venv
	@$(INSTALL_PACKAGES) bench
	rm -f $(BUILD)/cpython/*.inside.json
	CELLKEEP=$(abspath $(BUILD))/cellkeep PYTHONPATH=tests $(VENV)/bin/python -m cpython.compare --results $(BUILD)/cpython $(MODULES)
