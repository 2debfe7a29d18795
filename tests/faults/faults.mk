# make test-faults               fail each allocation and each store write of a request in turn
# make test-crashes [CRASHES=N]  kill the supervisor, the template and the worker at random moments

CRASHES ?= 1000

.PHONY: test-faults test-crashes

# Without the build's own flags: a sanitizer has its own malloc.
$(BUILD)/inject.so: tests/faults/inject.c
	@mkdir -p $(@D)
	$(CC) $(LANGUAGE) $(WARNINGS) -O2 -fPIC -shared -o $@ $<

test-faults: $(PROGRAMS) $(BUILD)/inject.so venv
	$(PYTEST) -n $(JOBS) -rP tests/faults/test_sweeps.py

test-crashes: $(PROGRAMS) venv
	CRASHES=$(CRASHES) $(PYTEST) -rP --timeout 3600 tests/faults/test_crashes.py
