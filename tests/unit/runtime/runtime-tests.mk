# slow_work.c holds up the calls that fault a large channel's memory in, unmap it, and make a CQ.
$(BUILD)/tests/runtime: TEST_LDFLAGS += -Wl,--wrap=madvise,--wrap=munmap,--wrap=ibv_create_cq
# hellos.c starts ranks as the groups' suite does.
$(BUILD)/tests/runtime: $(call objects_of,tests/conformance/groups/world.c)
