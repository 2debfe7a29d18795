# make test-versions   the rules that touch private structs, against each series that rules/versions.py lists;
#                      and the checks of CPython's structs at start-up, against altered headers
#
# A series that has no wheel for this Python is skipped: `make PYTHON=python3.14 BUILD=build/3.14` has the newest.

.PHONY: test-versions

test-versions: $(PROGRAMS) venv
	$(PYTEST) -n $(JOBS) tests/versions $(PYTEST_FLAGS)
