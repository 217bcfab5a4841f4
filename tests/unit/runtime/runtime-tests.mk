# slow_work.c holds up the calls that fault a large channel's memory in, and unmap it.
$(BUILD)/tests/runtime: TEST_LDFLAGS += -Wl,--wrap=madvise,--wrap=munmap
