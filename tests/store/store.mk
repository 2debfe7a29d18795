# make bench-postgres: the figures of docs/store.md.

.PHONY: bench-postgres
bench-postgres: $(PROGRAMS) venv
	CELLKEEP=$(abspath $(BUILD))/cellkeep PYTHONPATH=tests $(VENV)/bin/python -B tests/store/measure_postgres.py
