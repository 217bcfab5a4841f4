# The experiments of the report on a NIC, and their part of the stand-in for the CUDA driver.
$(eval $(call test_program,experiments,device,$(addprefix $(BUILD)/obj/, \
	perf/bench/nic/raw.o perf/common/status.o tests/support/check.o),-ldl))

test-programs: $(BUILD)/tests/cuda/libcuda.so.1
$(BUILD)/tests/cuda/libcuda.so.1: $(BUILD)/obj/tests/device/cuda/mock.o
$(BUILD)/obj/tests/device/cuda/mock.o: OBJECT_CFLAGS := -fPIC
