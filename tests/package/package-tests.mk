# What a release promises to keep: its ABI, and the samples of its formats.
.PHONY: record-abi

record-abi: library ## accept the present ABI as the one to keep
	@PEAL_BUILD=$(BUILD) tests/package/abi.sh --record
