# The old vLLM releases that the patches are tested on: official wheels, one environment each.
RELEASES := 0.8.5.post1 0.11.1 0.22.1
RELEASE_PINS := tests/patches/releases

.PHONY: test-releases lock-releases patches-table

test-setup: .tools/vllm-0.11.1/.ready

test-releases: setup $(RELEASES:%=.tools/vllm-%/.ready)
	$(BIN)/pytest -m 'releases or not releases' tests/patches tests/engine/test_old_releases.py --durations=15

patches-table: .venv/.installed
	$(BIN)/python -m davit_patches.table docs/patches.md

lock-releases: $(UV)
	for release in $(RELEASES); do \
	  $(UV) pip compile -q $(RELEASE_PINS)/vllm-$$release.in --python-version 3.11 \
	    --no-header --no-annotate -o $(RELEASE_PINS)/vllm-$$release.txt || exit; \
	done

# Davit is not installed in these, and bytecode is left to the first import: the tests use little.
# The last step fails if installing Davit there would move any of the environment's pins.
.tools/vllm-%/.ready: $(RELEASE_PINS)/vllm-%.txt pyproject.toml | $(UV)
	$(UV) venv -q --allow-existing --python $(PYTHON) $(@D)
	$(UV) pip sync -q --python $(@D)/bin/python $<
	$(UV) pip compile -q --python $(@D)/bin/python $< pyproject.toml > $(@D)/with-davit.txt
	touch $@
