# make bench-grading [PROBLEMS=FILE] [SAMPLES=FILE] compares the grader with the human-eval package, whose own
# problems are the default.

# Both graders offer samples the same packages, and few: a sample that imports a large one takes a second.
HUMAN_EVAL := $(BUILD)/human-eval

.PHONY: bench-grading
bench-grading: $(PROGRAMS) $(HUMAN_EVAL)/installed
	@CELLKEEP=$(abspath $(BUILD))/cellkeep PYTHONPATH=tests $(HUMAN_EVAL)/bin/python -m bench.grading \
		$(PROBLEMS:%=--problems %) $(SAMPLES:%=--samples %) $(BENCH_FLAGS)

$(HUMAN_EVAL)/installed: $(BUILD)/python.mk
	$(PYTHON_EXECUTABLE) -m venv --clear $(@D)
	$(@D)/bin/pip install -q --disable-pip-version-check human-eval
	@touch $@
