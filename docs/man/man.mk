# Generates the man pages from the comments of the public headers and from the tools' --help.
AWK ?= awk
ROFF = $(AWK) -v version=$(VERSION) -v date=$(MAN_DATE) -f docs/man/roff.awk
MAN_DATE = $(shell BUILD=$(BUILD) bash -c 'source runtime/package/source.sh && date -u -d @$$(source_epoch) +%F')
# These run the tools, so a cross build sets this to nothing.
TOOL_PAGES ?= $(BUILD)/man/man1/peal-perf.1 $(BUILD)/man/man1/peal-info.1

.PHONY: man
all: man
man: $(BUILD)/man/man7/peal.7 $(TOOL_PAGES) ## the man pages; read one with man -M build/man peal

# A companion's header joins the list once its dependency is installed, and is older than the pages by then.
$(BUILD)/obj/public-headers: FORCE
	@mkdir -p $(@D)
	@echo '$(PUBLIC_HEADERS)' | cmp -s - $@ || echo '$(PUBLIC_HEADERS)' >$@

# The functions' pages come with it.
$(BUILD)/man/man7/peal.7: $(addprefix docs/man/,overview.7 roff.awk headers.awk pages.awk) $(PUBLIC_HEADERS) \
		$(BUILD)/obj/public-headers
	@rm -rf $(BUILD)/man/man3
	@mkdir -p $(@D) $(BUILD)/man/man3
	$(ROFF) -f docs/man/headers.awk -f docs/man/pages.awk -v folder=$(BUILD)/man/man3 \
		-v overview=docs/man/overview.7 -v gathering=runtime/include/peal.h $(PUBLIC_HEADERS) >$@

$(BUILD)/man/man1/peal-perf.1: SUMMARY := measure the latency and message rate of peal
$(BUILD)/man/man1/peal-info.1: SUMMARY := show RDMA devices, what peal would choose, and what to tune
$(BUILD)/man/man1/%.1: $(BUILD)/bin/% docs/man/roff.awk docs/man/tool.awk
	@mkdir -p $(@D)
	$< --help | $(ROFF) -f docs/man/tool.awk -v tool=$* -v summary='$(SUMMARY)' >$@
