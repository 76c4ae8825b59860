# The old vLLM releases that the patches are tested on: official wheels, one environment each.
RELEASES := 0.8.5.post1 0.11.1 0.22.1
RELEASE_PINS := tests/patches/releases

.PHONY: test-releases lock-releases

test-setup: .tools/vllm-0.11.1/.installed

test-releases: setup $(RELEASES:%=.tools/vllm-%/.installed)
	$(BIN)/pytest -m 'releases or not releases' tests/patches --durations=15

lock-releases: $(UV)
	for release in $(RELEASES); do \
	  $(UV) pip compile -q $(RELEASE_PINS)/vllm-$$release.in --python-version 3.11 \
	    --no-header --no-annotate -o $(RELEASE_PINS)/vllm-$$release.txt || exit; \
	done

# Davit is not installed in these, and bytecode is left to the first import: the tests use little.
.tools/vllm-%/.installed: $(RELEASE_PINS)/vllm-%.txt | $(UV)
	$(UV) venv -q --allow-existing --python $(PYTHON) $(@D)
	$(UV) pip sync -q --python $(@D)/bin/python $<
	touch $@
