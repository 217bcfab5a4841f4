# The tests of devices, placement and peal-info's host checks.
$(eval $(call test_program,devices,unit/devices support/hosts,$(SUPPORT_OBJECTS),-lcriterion))

$(BUILD)/tests/devices: $(patsubst %,$(BUILD)/obj/perf/info/%.o,checks quota) $(call perf_objects,common/*.c) $(PERF_TEXT_OBJECTS) \
	$(BUILD)/tests/cuda/libcuda.so.1
$(BUILD)/tests/devices: TEST_LIBS := -ljson-c -lm
$(BUILD)/tests/devices: TEST_LDFLAGS := -Wl,--wrap=hwloc_topology_init,--wrap=sysfs_read

$(BUILD)/obj/tests/unit/devices/cuda/mock.o: OBJECT_CFLAGS := -fPIC
$(BUILD)/tests/cuda/libcuda.so.1: $(BUILD)/obj/tests/unit/devices/cuda/mock.o
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -shared -Wl,-soname,libcuda.so.1 $^ -o $@
