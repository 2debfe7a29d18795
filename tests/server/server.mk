# The server's tests at their full size.
.PHONY: test-load
test-load: $(PROGRAMS) venv
	RUN_CODE_REQUESTS=10000 OPENAPI_EXAMPLES=100 $(PYTEST) --timeout 1800 tests/server -k '64_clients or schemathesis'
