$(eval $(call test_program,lab-efa,lab/efa,,-lcriterion -lefa))
