# Set-up, the demo and the test suites.

JOBS ?= $(shell nproc)
VENV ?= $(BUILD)/venv
INSTALL_PACKAGES = PYTHON='$(PYTHON)' .ci/install
PYTEST = CELLKEEP=$(abspath $(BUILD))/cellkeep $(VENV)/bin/python -m pytest -q -p no:cacheprovider
# These need more than the product and the virtualenv, and have targets of their own.
OTHER_SUITES := tests/cli tests/faults tests/libraries tests/notebooks tests/packaging tests/ray tests/verl tests/versions \
	tests/frameworks tests/workspace/test_large.py
# These take too long for `make test`, and repeat by other ways what it checks.
LONG_TESTS := tests/model/test_model.py tests/workspace/test_random_changes.py tests/server/test_openapi.py \
	tests/snapshot/test_cases.py::test_through_a_preloaded_server \
	tests/network/test_network.py::test_a_proxy_that_hangs_is_replaced
# These spend their time waiting for a deadline.
LONG_TESTS += tests/rogue/test_rogue_worker.py::test_a_stall_while_saving_is_a_timeout \
	tests/snapshot/test_shortage.py::test_a_save_that_runs_out_of_time_keeps_the_state \
	tests/grading/test_cheats.py::test_a_bomb_for_the_checker_is_a_verdict \
	tests/store/test_postgres.py::test_a_database_that_stalls_is_given_up_on

.PHONY: setup demo test test-cli test-python test-long venv

setup:
	@$(INSTALL_PACKAGES) build

demo: setup
	@$(MAKE) -s -j$(JOBS) all
	@sh tests/demo.sh $(BUILD)/cellkeep

test:
	@$(INSTALL_PACKAGES) build test
	@$(MAKE) -s -j$(JOBS) all unit-programs
	@$(MAKE) -s test-unit test-cli test-python

test-cli: $(PROGRAMS)
	CELLKEEP=$(abspath $(BUILD))/cellkeep PYTHONPATH=tests $(PYTHON) -B -m unittest discover -s tests/cli

test-python: $(PROGRAMS) venv
	$(PYTEST) -n $(JOBS) --dist worksteal $(addprefix --ignore=,$(OTHER_SUITES)) \
		$(addprefix --deselect=,$(LONG_TESTS)) $(PYTEST_FLAGS)

test-long: $(PROGRAMS) venv
	$(PYTEST) -n $(JOBS) --dist worksteal $(LONG_TESTS) $(PYTEST_FLAGS)

venv: $(VENV)/installed

$(VENV)/installed: tests/requirements.txt $(BUILD)/python.mk
	$(PYTHON_EXECUTABLE) -m venv --clear $(VENV)
	$(VENV)/bin/pip install -q --disable-pip-version-check --retries 2 -r $<
	@touch $@
