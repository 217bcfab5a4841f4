# peal's side of rping, and the tests that need rdma_cm.
$(eval $(call test_program,rping,interop/rping,$(PLAIN_SUPPORT_OBJECTS)))
$(eval $(call test_program,cm,interop/cm,$(SUPPORT_OBJECTS),-lcriterion))
