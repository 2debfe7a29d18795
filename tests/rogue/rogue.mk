.PHONY: test-rogue
test-rogue: $(PROGRAMS) venv
	$(PYTEST) tests/rogue
