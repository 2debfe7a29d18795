# make wheel            a wheel in dist/ that carries its C libraries, for any installation of this Python version
# make test-packaging   install from a wheel and from a git URL, into fresh virtualenvs
# make test-ray         grade and run sessions on a Ray cluster of two nodes

DIST ?= dist

.PHONY: wheel wheel-programs test-packaging test-ray

wheel: $(BUILD)/pip/pyvenv.cfg
	CELLKEEP_STATIC_BUILD=$(abspath $(BUILD))/wheel $(BUILD)/pip/bin/pip wheel -q --disable-pip-version-check \
		--no-deps --wheel-dir $(DIST) .
	@ls $(DIST)/*.whl

$(BUILD)/pip/pyvenv.cfg: $(BUILD)/python.mk
	$(PYTHON_EXECUTABLE) -m venv --clear $(@D)

test-packaging: $(PROGRAMS) venv
	$(PYTEST) tests/packaging $(PYTEST_FLAGS)

test-ray: $(PROGRAMS) venv
	$(VENV)/bin/pip install -q --disable-pip-version-check -r tests/ray/requirements.txt
	$(VENV)/bin/python tests/ray/offline.py env $(PYTEST) tests/ray $(PYTEST_FLAGS)

# The rest is for client/wheel/hook.py, which gives it a $(BUILD) of its own. start_python.c explains the design.
ifneq ($(filter wheel-programs,$(MAKECMDGOALS)),)
# A user's compiler may be newer than any that has checked this code.
WARNINGS += -Wno-error
HARDENING += -fPIC -fno-semantic-interposition
LINK_HARDENING += -s
# The interpreter is the one that the object was preloaded into.
WHEEL_CFLAGS := $(PYTHON_CFLAGS)
PYTHON_CFLAGS += -UPYTHON_STAMP -UPYTHON_EXECUTABLE -DPYTHON_EXECUTABLE=program_invocation_name
PYTHON_LIBS :=
ifdef STATIC
packages = $(if $(filter --libs,$1),-Wl$(,)-Bstatic $(shell pkg-config $1 $2) $3 -Wl$(,)-Bdynamic,$(shell pkg-config $1 $2))
, := ,
endif

wheel-programs: $(BUILD)/cellkeep $(BUILD)/bin/cellkeep-worker $(BUILD)/bin/cellkeep-worker.so

$(BUILD)/obj/client/%.o: CPPFLAGS += $(WHEEL_CFLAGS)

$(BUILD)/bin/cellkeep-worker: $(BUILD)/obj/client/wheel/start_python.o $(BUILD)/libpolicy.a
	@mkdir -p $(@D)
	$(LINK) -pie -o $@ $^ $(WORKER_LIBS)

$(BUILD)/bin/cellkeep-worker.so: $(addprefix $(BUILD)/,obj/client/wheel/takeover.o obj/worker/main.o libworker.a libpolicy.a)
	@mkdir -p $(@D)
	$(LINK) -shared -Wl,--version-script=client/wheel/exports.map -o $@ $^ $(WORKER_LIBS)
endif
