# make test-editables   install a project with `pip install -e` by each build backend, and use it in sessions

OTHER_SUITES += tests/editables

.PHONY: test-editables

test-editables: $(PROGRAMS) venv
	$(PYTEST) tests/editables $(PYTEST_FLAGS)
