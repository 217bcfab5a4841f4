/* What a caller names when asking for a device. Calls that fail set the message. */
#pragma once

#include <peal/device.h>

#include "ring/base/compiler.h"

struct pci_address {
    uint32_t domain;
    uint32_t bus;
    uint32_t device;
    uint32_t function;
};

bool pci_address_parse(const char *text, struct pci_address *address);
void pci_address_print(const struct pci_address *address, char text[PEAL_PCI_ADDRESS_BYTES]);

enum place_kind {
    PLACE_NONE,
    PLACE_NODE,
    PLACE_GPU,
    PLACE_PCI,
};

/* What a NIC should be near to. */
struct place {
    enum place_kind kind;
    uint32_t number; /* of the node or the GPU */
    struct pci_address pci;
    bool named;    /* by the caller, so that it must exist */
    char what[64]; /* as a reason calls it */
};

struct target {
    const char *pattern; /* within the parsed text; NULL for any name */
    struct place place;
};

/* NULL and "" ask for nothing in particular. */
int target_parse(const char *text, struct target *target);
