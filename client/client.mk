# make wheel              a wheel in dist/ that carries its C libraries, for this Python version and glibc 2.28 or later
# make wheel-client       a wheel of the Python client alone, for Python 3.10 or later on any system
# make test-sysroot       compile against glibc 2.28 and the headers of Linux 4.18
# make test-packaging     that, and install from both wheels and from a git URL, into fresh virtualenvs
# make test-old-system    run the wheel, and build the source, in Debian 11
# make test-transports    the client's tests over a socket, over HTTP and behind nginx, and with connections cut
# make bench-transports   time a run over each of those
# make test-ray           grade and run sessions on a Ray cluster of two nodes
# make test-ray-oldest    the same on the oldest Ray that pyproject.toml admits

DIST ?= dist
# conda and mamba take the same arguments.
CONDA ?= micromamba
CONDA_CREATE = $(CONDA) create -q -y --override-channels -c conda-forge -p
# The C library that a wheel is built against. If this is empty, it is the machine's own.
SYSROOT ?= $(abspath $(BUILD))/sysroot/$(MACHINE)-conda-linux-gnu/sysroot
MACHINE = $(shell uname -m)
PIP_WHEEL = $(BUILD)/pip/bin/pip wheel -q --disable-pip-version-check --no-deps --wheel-dir $(DIST)

.PHONY: wheel wheel-client wheel-programs sysroot-objects test-sysroot test-packaging test-old-system test-ray \
	test-ray-oldest test-transports bench-transports

wheel: $(BUILD)/pip/pyvenv.cfg $(SYSROOT)
	CELLKEEP_STATIC_BUILD=$(abspath $(BUILD))/wheel$(if $(SYSROOT),-sysroot) CELLKEEP_SYSROOT=$(SYSROOT) $(PIP_WHEEL) .
	@ls $(DIST)/*linux*.whl

# The same project, less the hook that builds the programs, and less what only they require.
wheel-client:
	rm -rf $(BUILD)/client && mkdir -p $(BUILD)/client
	tar -c --exclude=__pycache__ LICENSE README.md client/cellkeep policy/common/common.h | tar -x -C $(BUILD)/client
	sed -e '/^hooks\./d' -e 's/^requires-python = .*/requires-python = ">=3.10"/' -e 's/POSIX :: Linux/OS Independent/' \
		pyproject.toml >$(BUILD)/client/pyproject.toml
	$(PYTHON) -m venv $(BUILD)/client/pip
	$(BUILD)/client/pip/bin/pip wheel -q --disable-pip-version-check --no-deps --wheel-dir $(DIST) $(abspath $(BUILD))/client
	@ls $(DIST)/*-none-any.whl

$(BUILD)/pip/pyvenv.cfg: $(BUILD)/python.mk
	$(PYTHON_EXECUTABLE) -m venv --clear $(@D)

# For the tests of that wheel.
$(BUILD)/python-3.10/bin/python:
	$(CONDA_CREATE) $(abspath $(BUILD))/python-3.10 python=3.10

$(abspath $(BUILD))/sysroot/%/sysroot:
	@command -v $(CONDA) >/dev/null || { echo "glibc 2.28 comes from conda-forge, and $(CONDA) is not installed. Install" \
		"it, or give CONDA=conda. 'make wheel SYSROOT=' needs neither, and builds for this machine's glibc." >&2; exit 1; }
	$(CONDA_CREATE) $(abspath $(BUILD))/sysroot sysroot_linux-$(subst x86_64,64,$(MACHINE))=2.28

# The libraries' headers are the machine's, so its libc and kernel headers are in reach too. None may be used.
test-sysroot: $(SYSROOT)
	@$(MAKE) -s -j$(JOBS) BUILD=$(BUILD)/sysroot-objects SYSROOT=$(SYSROOT) CFLAGS='-O1 -fsyntax-only' sysroot-objects
	@! grep -rE '(^| )/usr/include/([^ /]+-linux-gnu/)?(asm|bits|linux|sys)/' $(BUILD)/sysroot-objects/obj

test-packaging: $(PROGRAMS) venv test-sysroot
	$(VENV)/bin/pip install -q --disable-pip-version-check -r tests/packaging/requirements.txt
	$(PYTEST) tests/packaging $(PYTEST_FLAGS)

test-old-system: wheel
	@$(INSTALL_PACKAGES) roots
	CONDA_CREATE='$(CONDA_CREATE)' sh tests/packaging/old_system.sh $(abspath $(BUILD))/debian-11 $(PYTHON_EXECUTABLE) $(DIST)

test-transports: $(PROGRAMS) venv
	@$(INSTALL_PACKAGES) nginx
	CELLKEEP_TRANSPORTS=socket,http,nginx $(PYTEST) -n $(JOBS) --dist worksteal tests/client $(PYTEST_FLAGS)

bench-transports: $(PROGRAMS) venv
	@$(INSTALL_PACKAGES) nginx
	CELLKEEP=$(abspath $(BUILD))/cellkeep PYTHONPATH=tests:client $(VENV)/bin/python -m bench.transports

test-ray: $(PROGRAMS) venv
	$(VENV)/bin/pip install -q --disable-pip-version-check -r tests/ray/requirements.txt
	$(VENV)/bin/python tests/ray/offline.py env $(PYTEST) tests/ray $(PYTEST_FLAGS)

test-ray-oldest: override VENV = $(BUILD)/ray-oldest
test-ray-oldest: $(PROGRAMS)
	$(PYTHON_EXECUTABLE) -m venv $(VENV)
	$(VENV)/bin/pip install -q --disable-pip-version-check -r tests/ray/requirements-oldest.txt
	$(VENV)/bin/python tests/ray/offline.py env $(PYTEST) tests/ray $(PYTEST_FLAGS)

# The sysroot's C library comes first, and then the machine's other libraries.
ifneq ($(and $(SYSROOT),$(filter wheel-programs sysroot-objects,$(MAKECMDGOALS))),)
LANGUAGE += --sysroot=$(SYSROOT) $(addprefix -idirafter ,$(wildcard /usr/include /usr/include/$(MACHINE)-linux-gnu))
LINK_HARDENING += --sysroot=$(SYSROOT) -B$(SYSROOT)/usr/lib64 -L$(SYSROOT)/usr/lib64 \
	-L$(shell pkg-config --variable=libdir libseccomp)
endif

ifneq ($(filter sysroot-objects,$(MAKECMDGOALS)),)
COMPILE = $(CC) $(LANGUAGE) $(WARNINGS) $(HARDENING) $(CPPFLAGS) $(CFLAGS) $(PYTHON_CFLAGS) -MD
sysroot-objects: $(patsubst %.c,$(BUILD)/obj/%.o,$(call sources,policy proxy supervisor worker client,*.c))
endif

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
ifneq ($(SYSROOT),)
$(BUILD)/cellkeep $(BUILD)/cellkeep-proxy: $(BUILD)/obj/client/wheel/newer_libc.o
endif

wheel-programs: $(BUILD)/cellkeep $(BUILD)/cellkeep-proxy $(BUILD)/bin/cellkeep-worker $(BUILD)/bin/cellkeep-worker.so

$(BUILD)/obj/client/%.o: CPPFLAGS += $(WHEEL_CFLAGS)

$(BUILD)/bin/cellkeep-worker: $(BUILD)/obj/client/wheel/start_python.o $(BUILD)/libpolicy.a
	@mkdir -p $(@D)
	$(LINK) -pie -o $@ $^ $(WORKER_LIBS)

$(BUILD)/bin/cellkeep-worker.so: $(addprefix $(BUILD)/,obj/client/wheel/takeover.o obj/worker/main.o libworker.a libpolicy.a)
	@mkdir -p $(@D)
	$(LINK) -shared -Wl,--version-script=client/wheel/exports.map -o $@ $^ $(WORKER_LIBS)
endif
