# make bench-grading [PROBLEMS=FILE] [SAMPLES=FILE] compares the grader with the human-eval package, whose own
# problems are the default.

.PHONY: bench-grading
bench-grading: bench-tools
	@$(BENCH) -m bench.grading $(PROBLEMS:%=--problems %) $(SAMPLES:%=--samples %) $(BENCH_FLAGS)
