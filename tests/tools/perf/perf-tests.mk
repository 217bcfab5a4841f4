# Builds the unit tests of perf/, and the programs that its scripts run.
.PHONY: perf-tests

perf-tests: $(BUILD)/tests/perf $(BUILD)/tests/libspoil.so $(PEAL_PERF) $(BUILD)/bin/peal-info nic-lab

$(BUILD)/tests/perf: $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard tests/unit/perf/*.c)) $(PERF_OBJECTS) \
		$(BUILD)/obj/perf/info/exposed.o $(BUILD)/lib/libpeal.so
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) $(filter %.o,$^) -lcriterion $(PERF_LIBS) -o $@

$(BUILD)/obj/tests/tools/perf/fault/spoil.o: OBJECT_CFLAGS := -fPIC
$(BUILD)/tests/libspoil.so: $(BUILD)/obj/tests/tools/perf/fault/spoil.o
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -shared $< -o $@
