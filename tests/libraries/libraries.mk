# make test-libraries   the cases and doctests of heavy libraries, which it installs in a virtualenv of their own
#
# LIBRARIES_VENV=DIR uses a virtualenv that has them already, and installs nothing in it.

OWN_LIBRARIES := $(BUILD)/libraries
LIBRARIES_VENV ?= $(OWN_LIBRARIES)

.PHONY: test-libraries libraries-venv

test-libraries: $(PROGRAMS) venv libraries-venv
	@$(INSTALL_PACKAGES) programs
	LIBRARIES_VENV=$(abspath $(LIBRARIES_VENV)) $(PYTEST) -n $(JOBS) --dist worksteal tests/libraries $(PYTEST_FLAGS)

libraries-venv: $(filter $(OWN_LIBRARIES)/installed,$(LIBRARIES_VENV)/installed)

# A session cannot write bytecode into the virtualenv, so it is compiled here: on every core, and without the
# libraries' own tests. Some packages hold files for a later Python, which compileall reports as failures.
$(OWN_LIBRARIES)/installed: tests/libraries/requirements.txt $(BUILD)/python.mk
	$(PYTHON_EXECUTABLE) -m venv --clear $(@D)
	$(@D)/bin/pip install -qq --disable-pip-version-check --retries 2 --no-compile -r $<
	$(@D)/bin/python -W ignore -m compileall -qq -j $(JOBS) -x '/tests/' $(@D)/lib || true
	@touch $@
