# peal's side of rping; and the tests of cm://, with those of the conformance suite that connect through an address.
CM_CONFORMANCE := tests/conformance/scene.c tests/conformance/memory/domains.c \
	$(patsubst %,tests/conformance/connections/%.c,deaths early_close heartbeats liveness losses handshakes orphans requests secrets)

$(eval $(call test_program,rping,interop/rping,$(PLAIN_SUPPORT_OBJECTS)))
$(eval $(call test_program,nvme-initiator,interop/nvme-initiator,$(PLAIN_SUPPORT_OBJECTS)))
$(eval $(call test_program,cm,interop/cm unit/cm,$(call objects_of,$(CM_CONFORMANCE)) $(SUPPORT_OBJECTS),-lcriterion))
$(eval $(call test_program,cm-devices,interop/cm-devices,$(SUPPORT_OBJECTS),-lcriterion))
$(eval $(call test_program,nvme-target,interop/nvme-target,$(PLAIN_SUPPORT_OBJECTS)))
$(BUILD)/tests/cm: TEST_LDFLAGS := -Wl,--wrap=rdma_get_cm_event,--wrap=rdma_establish,--wrap=rdma_connect \
	-Wl,--wrap=ibv_get_async_event,--wrap=ibv_ack_async_event \
	-Wl,--wrap=ibv_create_qp,--wrap=ibv_destroy_qp,--wrap=ibv_create_ah \
	-Wl,--wrap=ibv_modify_qp,--wrap=ibv_query_ece,--wrap=ibv_set_ece
