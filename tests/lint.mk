# make lint: formatters, clang-tidy, ruff and mypy.

C_FILES = $(call sources,policy supervisor worker client tests,*.[ch])
PYTHON_SOURCE := worker/python client
# The analyser's steps for each function. With its own default, 225000, this step would take a third of CI's time.
TIDY_STEPS ?= 40000

.PHONY: lint lint-c lint-python format

lint:
	@$(INSTALL_PACKAGES) build test lint
	@$(MAKE) -s -k -j$(JOBS) lint-python lint-c

lint-c: $(patsubst %.c,$(BUILD)/tidy/%.ok,$(filter %.c,$(C_FILES)))
	clang-format --dry-run --Werror $(C_FILES)

$(BUILD)/tidy/%.ok: %.c $(filter %.h,$(C_FILES)) .clang-tidy
	@mkdir -p $(@D)
	clang-tidy --quiet $< -- $(LANGUAGE) $(PYTHON_CFLAGS) -Xclang -analyzer-config -Xclang max-nodes=$(TIDY_STEPS) \
		>$@.log 2>&1 || { cat $@.log; exit 1; }
	@touch $@

lint-python: venv
	$(VENV)/bin/ruff format --check -q .
	$(VENV)/bin/ruff check -q .
	$(VENV)/bin/mypy --cache-dir $(BUILD)/mypy $(PYTHON_SOURCE)

format: venv
	clang-format -i $(C_FILES)
	$(VENV)/bin/ruff format -q .
