# The tests of how tcp channels come to share a link, and of what a link holds while its peer does not read.
$(eval $(call test_program,tcp-units,unit/tcp,$(SUPPORT_OBJECTS),-lcriterion))
