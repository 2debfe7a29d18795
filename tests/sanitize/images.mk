# make sanitize-images: the tests of page images under the sanitizers. A worker that has ASan can make no image, so
# the supervisor has both sanitizers, and the worker only UBSan.

IMAGES_BUILD = $(BUILD)/sanitize-images

.PHONY: sanitize-images

sanitize-images: venv
	@$(INSTALL_PACKAGES) build test
	@$(SANITIZE_MAKE) -j$(JOBS) $(BUILD)/sanitize/cellkeep
	@$(MAKE) -s -j$(JOBS) BUILD=$(IMAGES_BUILD) CFLAGS='$(SANITIZE_FLAGS) -fno-sanitize=address' SANITIZING=1 \
		$(IMAGES_BUILD)/cellkeep-worker
	@cp $(BUILD)/sanitize/cellkeep $(IMAGES_BUILD)
	CELLKEEP=$(abspath $(IMAGES_BUILD))/cellkeep $(VENV)/bin/python -m pytest -q -p no:cacheprovider \
		tests/e2e/test_image*.py tests/snapshot/test_random_edits.py $(PYTEST_FLAGS)
