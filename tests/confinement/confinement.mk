# Checks of confinement that need a build or a machine of their own.

.PHONY: test-confinement-faults test-arm64 demo-arm64 test-kernels

# The fault sweep. Copies of these objects call faults.c in place of the functions that it lists.
FAULTS := $(BUILD)/faults
FAULTY_OBJECTS := $(addprefix $(FAULTS)/obj/,$(addsuffix .o, \
	$(addprefix policy/confine/,filter landlock namespaces own_files privileges root root_session view) \
	$(addprefix worker/template/,confine cores init scratch template template_parent workspace) \
	$(addprefix supervisor/launcher/,cgroup confine launch launcher)))

$(FAULTS)/renames: $(BUILD)/obj/tests/confinement/faults.o
	@mkdir -p $(@D)
	nm --defined-only $< | sed -n 's/.* T faulty_\(.*\)/\1 faulty_\1/p' >$@

$(FAULTS)/obj/%.o: $(BUILD)/obj/%.o $(FAULTS)/renames
	@mkdir -p $(@D)
	objcopy --redefine-syms=$(FAULTS)/renames $< $@

$(FAULTS)/cellkeep: $(BUILD)/obj/supervisor/main.o $(BUILD)/obj/tests/confinement/faults.o \
		$(filter-out $(FAULTS)/obj/worker/%,$(FAULTY_OBJECTS)) $(BUILD)/libsupervisor.a $(BUILD)/libpolicy.a
	$(LINK) -pie -o $@ $^ $(SUPERVISOR_LIBS)

$(FAULTS)/cellkeep-worker: $(BUILD)/obj/worker/main.o $(BUILD)/obj/tests/confinement/faults.o \
		$(filter-out $(FAULTS)/obj/supervisor/%,$(FAULTY_OBJECTS)) $(BUILD)/libworker.a $(BUILD)/libpolicy.a
	$(LINK) -o $@ $^ $(WORKER_LIBS)

test-confinement-faults: $(PROGRAMS) $(FAULTS)/cellkeep $(FAULTS)/cellkeep-worker venv
	$(PYTEST) -s tests/confinement/sweep_faults.py -k 'not no-cgroups'

# policy/ and the supervisor's filter for arm64. The sessions' filter is tested by its table, under qemu-user,
# which has no seccomp of its own to try it on.
ARM64 := $(abspath $(BUILD))/arm64
ARM64_APT := apt-get -q -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User=$$(id -un) \
	-o Dir::State=$(ARM64)/apt -o Dir::State::status=/dev/null -o Dir::Cache=$(ARM64)/apt

$(ARM64)/usr:
	mkdir -p $(ARM64)/apt/lists/partial
	$(ARM64_APT) update
	cd $(ARM64)/apt && $(ARM64_APT) download libseccomp-dev check libsubunit-dev
	for package in $(ARM64)/apt/*.deb; do dpkg-deb -x $$package $(ARM64); done

test-arm64:
	@$(INSTALL_PACKAGES) build arm64
	@$(MAKE) -s $(ARM64)/usr
	aarch64-linux-gnu-gcc $(LANGUAGE) $(WARNINGS) $(HARDENING) $(CFLAGS) -isystem $(ARM64)/usr/include \
		-ffunction-sections -r -o $(ARM64)/policy.o $(call sources,policy,*.c) supervisor/cli/restrict_filter.c
	aarch64-linux-gnu-gcc $(LANGUAGE) $(CFLAGS) -isystem $(ARM64)/usr/include -static -o $(ARM64)/test_filter \
		tests/unit/main.c tests/unit/test_filter.c $(ARM64)/policy.o -Wl,--gc-sections \
		-L$(ARM64)/usr/lib/aarch64-linux-gnu -lseccomp -lcheck_pic -lsubunit -lm
	CK_RUN_CASE=table qemu-aarch64 $(ARM64)/test_filter

demo-arm64:
	@$(INSTALL_PACKAGES) build python arm64 arm64-vm
	sh tests/confinement/boot_arm64.sh $(ARM64)-vm

# The guest's root and user are real ones, so the stand-ins for them are left out.
KERNELS ?= 6.1 6.12
KERNEL_TESTS ?= not ordinary-user and not no-cgroups

test-kernels: $(PROGRAMS) venv
	@$(INSTALL_PACKAGES) kernels
	@status=0; for series in $(KERNELS); do \
		sh tests/confinement/boot_kernel.sh $$series $(BUILD)/kernels/$$series $(abspath $(VENV))/bin/python \
			$(abspath $(BUILD))/cellkeep -k '$(KERNEL_TESTS)' --timeout 1800 || status=1; \
	done; exit $$status
