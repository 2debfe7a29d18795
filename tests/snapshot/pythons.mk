# make test-python-3.14   build against that CPython in $(BUILD)/3.14, and run the session cases there
# make test-pythons       the same for every version

PYTHON_VERSIONS := 3.11 3.12 3.13 3.14
# The build needs the interpreter's headers and library, and the tests need it to make a virtualenv.
usable_python = $1 -I -c 'import ensurepip, os, sysconfig; open(sysconfig.get_path("include") + "/Python.h")' \
	2>/dev/null && $1 -I worker/python/build_flags.py >/dev/null 2>&1

.PHONY: test-pythons test-session-cases

test-pythons: $(addprefix test-python-,$(PYTHON_VERSIONS))

test-python-%: FORCE
	@python=python$*; own=$(abspath $(BUILD))/$*/cpython; \
	if ! { $(call usable_python,$$python); }; then \
		python=$$own/bin/python$*; \
		if [ -x $$python ]; then :; \
		elif command -v micromamba >/dev/null; then \
			micromamba create -q -y -p $$own --override-channels -c conda-forge python=$* || exit; \
		else \
			echo "Put python$* on PATH with its headers and venv module (python$*-dev and python$*-venv on Debian" \
				"or Ubuntu), or install micromamba, which fetches it from conda-forge." >&2; exit 1; \
		fi; \
	fi; \
	$(MAKE) -s -j$(JOBS) PYTHON=$$python BUILD=$(BUILD)/$* test-session-cases

test-session-cases: $(PROGRAMS) venv
	$(PYTEST) -n $(JOBS) --dist worksteal tests/snapshot $(PYTEST_FLAGS)
