/* Parses targets and PCI addresses. */
#include "verbs/device/host/target.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "verbs/base/error.h"

/* Takes digits, and then the character `end`. strtoul alone would also take signs, spaces and "0x". */
static bool read_number(const char **text, int base, size_t max_digits, char end, uint32_t *value)
{
    const size_t digits = strspn(*text, base == 16 ? "0123456789abcdefABCDEF" : "0123456789");

    if (digits == 0 || digits > max_digits || (*text)[digits] != end)
        return false;
    *value = (uint32_t)strtoul(*text, NULL, base);
    *text += digits + 1;
    return true;
}

bool pci_address_parse(const char *text, struct pci_address *address)
{
    const bool has_domain = strchr(text, ':') != strrchr(text, ':');

    address->domain = 0;
    /* nvidia-smi prints domains with eight digits. */
    return (!has_domain || read_number(&text, 16, 8, ':', &address->domain)) &&
           read_number(&text, 16, 2, ':', &address->bus) &&
           read_number(&text, 16, 2, '.', &address->device) &&
           read_number(&text, 16, 1, '\0', &address->function) && address->device < 32 &&
           address->function < 8;
}

void pci_address_print(const struct pci_address *address, char text[PEAL_PCI_ADDRESS_BYTES])
{
    snprintf(text, PEAL_PCI_ADDRESS_BYTES, "%04x:%02x:%02x.%x", address->domain, address->bus & 0xff,
             address->device & 0x1f, address->function & 0x7);
}

static const char *after_prefix(const char *text, const char *prefix)
{
    return strncasecmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

static bool read_place(const char *digits, enum place_kind kind, const char *noun, struct place *place)
{
    if (!digits || !read_number(&digits, 10, 9, '\0', &place->number))
        return false;
    place->kind = kind;
    snprintf(place->what, sizeof place->what, "%s %u", noun, place->number);
    return true;
}

static bool read_pci_place(const char *text, struct place *place)
{
    char address[PEAL_PCI_ADDRESS_BYTES];

    if (!pci_address_parse(text, &place->pci))
        return false;
    place->kind = PLACE_PCI;
    pci_address_print(&place->pci, address);
    snprintf(place->what, sizeof place->what, "PCI device %s", address);
    return true;
}

int target_parse(const char *text, struct target *target)
{
    struct place *place = &target->place;

    *target = (struct target){0};
    if (!text || !*text)
        return 0;
    place->named = read_place(after_prefix(text, "cpu:"), PLACE_NODE, "NUMA node", place) ||
                   read_place(after_prefix(text, "gpu:"), PLACE_GPU, "GPU", place) ||
                   read_pci_place(text, place);
    if (place->named)
        return 0;

    const char *name = after_prefix(text, "nic:");
    target->pattern = name ? name : text;
    /* A colon belongs in a pattern only as part of a class such as [[:digit:]]. */
    if (!*target->pattern || (strchr(target->pattern, ':') && !strstr(target->pattern, "[:")))
        return refuse(
            EINVAL,
            "the device \"%.100s\" must be a name or pattern, nic:NAME, cpu:NUMA_NODE, gpu:ORDINAL or "
            "a PCI address such as 0000:3b:00.0; a port is given apart from it",
            text);
    return 0;
}
