# What a release promises to keep: its ABI, and the samples of its formats.
$(eval $(call test_program,formats,unit/formats,$(SUPPORT_OBJECTS),-lcriterion))

.PHONY: record-abi record-formats

record-abi: library ## accept the present ABI as the one to keep
	@PEAL_BUILD=$(BUILD) tests/release/package/abi.sh --record

record-formats: $(BUILD)/tests/formats $(PEAL_PERF) ## rewrite the samples of the wire and file formats
	@PEAL_TEST_RECORD=1 $(BUILD)/tests/formats
	@PEAL_BUILD=$(BUILD) tests/release/package/results.sh --record
