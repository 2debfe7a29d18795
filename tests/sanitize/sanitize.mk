# make sanitize: the programs and the Check tests under ASan and UBSan, with leaks checked in the supervisor.

SANITIZE_FLAGS := -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
# Others can be named, at several times their usual cost.
SANITIZE_SUITES ?= tests/e2e tests/rogue tests/discovery/test_call.py tests/grading/test_honest.py \
	tests/server/test_http.py tests/server/test_tenants.py tests/snapshot/test_damage.py tests/snapshot/test_property.py \
	tests/snapshot/test_random_edits.py tests/model tests/proxy tests/network \
	tests/workspace/test_costs.py $(addprefix tests/server/test_,reload.py own_settings.py request_ids.py)
SANITIZE_MAKE = CELLKEEP_SANITIZED=1 $(MAKE) -s BUILD=$(BUILD)/sanitize VENV=$(VENV) CFLAGS='$(SANITIZE_FLAGS)' \
	HARDENING=-fPIE SANITIZING=1

.PHONY: sanitize sanitized-suites

sanitize: venv
	@$(INSTALL_PACKAGES) build test
	@$(SANITIZE_MAKE) -j$(JOBS) all unit-programs
	@$(SANITIZE_MAKE) test-unit test-cli sanitized-suites

sanitized-suites:
	$(PYTEST) -n $(JOBS) --dist worksteal -m 'not unsanitized' $(SANITIZE_SUITES) $(PYTEST_FLAGS)

ifdef SANITIZING
$(BUILD)/cellkeep-worker: $(BUILD)/obj/tests/sanitize/options.o
endif
