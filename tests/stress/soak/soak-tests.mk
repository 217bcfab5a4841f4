$(eval $(call test_program,soak,stress/soak,$(call objects_of,tests/support/rig/*.c) $(PLAIN_SUPPORT_OBJECTS)))

# Without DEVICE, verbs and mlx5 run on the software NIC.
soak: SOAK_PROVIDER = $(or $(PROVIDER),$(if $(DEVICE),verbs,shm))
.PHONY: soak
soak: $(BUILD)/tests/soak $(BUILD)/lab/libpeal-nic.so ## traffic and churn that must leak nothing; SECONDS=600 PROVIDER=shm|tcp|verbs|mlx5 DEVICE=mlx5_0
	@GLIBC_TUNABLES=glibc.malloc.tcache_count=0 PEAL_BUILD=$(BUILD) \
		PEAL_TEST_PROVIDER=$(SOAK_PROVIDER) $(if $(DEVICE),PEAL_TEST_DEVICE=$(DEVICE)) \
		$(if $(DEVICE)$(filter shm tcp,$(SOAK_PROVIDER)),,tests/lab/nic/run) $< $(or $(SECONDS),$(DURATION),60)
