# make test-frameworks         drive an agent of each framework, and run that framework's own tests of a sandbox
# make test-framework-dspy     one of them, by the name of its folder here

FRAMEWORKS := $(notdir $(patsubst %/,%,$(dir $(wildcard tests/frameworks/*/requirements.txt))))
# synalinks needs Python 3.12, so all of them use a build for that version.
FRAMEWORK_BUILD ?= $(abspath $(BUILD))/frameworks
FRAMEWORK_PYTHON ?= $(FRAMEWORK_BUILD)/cpython/bin/python

.PHONY: test-frameworks framework-programs

test-frameworks: $(addprefix test-framework-,$(FRAMEWORKS))

# The frameworks are not in the main virtualenv, so only here can mypy check an adapter against their types.
# uv compiles no bytecode, and without it each program that a test starts would compile the framework again.
test-framework-%: framework-programs $(FRAMEWORK_BUILD)/%/installed FORCE
	$(FRAMEWORK_BUILD)/$*/bin/mypy --config-file tests/frameworks/mypy.ini --cache-dir $(FRAMEWORK_BUILD)/$*/mypy \
		-p cellkeep.$*
	CELLKEEP=$(FRAMEWORK_BUILD)/programs/cellkeep PYTHONDONTWRITEBYTECODE= $(FRAMEWORK_BUILD)/$*/bin/python -m pytest \
		-q -p no:cacheprovider tests/frameworks/test_source.py tests/frameworks/$* $(PYTEST_FLAGS)

framework-programs: $(FRAMEWORK_PYTHON)
	@$(INSTALL_PACKAGES) build programs
	@$(MAKE) -s -j$(JOBS) PYTHON=$(FRAMEWORK_PYTHON) BUILD=$(FRAMEWORK_BUILD)/programs all

$(FRAMEWORK_BUILD)/cpython/bin/python:
	$(CONDA_CREATE) $(FRAMEWORK_BUILD)/cpython python=3.12

# The pure wheel is installed with the adapter's extra, as a user would. The tests import the source in its place.
$(FRAMEWORK_BUILD)/%/installed: tests/frameworks/%/requirements.txt pyproject.toml | $(FRAMEWORK_PYTHON) venv
	@$(MAKE) -s wheel-client DIST=$(@D)-wheel >/dev/null
	$(VENV)/bin/uv venv -q --clear --python $(FRAMEWORK_PYTHON) $(@D)
	$(VENV)/bin/uv pip install -q --python $(@D) mypy msgpack-types pytest pytest-timeout -r $< \
		"$$(ls $(@D)-wheel/*.whl)[$(subst _,-,$*)]"
	@touch $@
