/* Prints the report for a terminal: headings, and labelled rows that wrap. On the main thread. */
#include <inttypes.h>
#include <string.h>

#include "perf/info/report.h"

enum {
    PAGE_COLUMNS = 100,
    LABEL_COLUMNS = 20,
};

static struct text spaced(const char *key)
{
    struct text words = text_of("%s", key);

    for (char *at = words.text; (at = strchr(at, '_')) != NULL;)
        *at = ' ';
    return words;
}

/* How much of the text goes on a line: up to a space, preferably one that follows punctuation. */
static size_t fitting(const char *text, size_t room)
{
    size_t word = 0;
    size_t phrase = 0;

    if (strlen(text) <= room)
        return strlen(text);
    for (size_t i = 1; i <= room; i++) {
        if (text[i] == ' ')
            word = i;
        if (text[i] == ' ' && strchr(",;:", text[i - 1]))
            phrase = i;
    }
    return phrase > room / 2 ? phrase : word ? word : strcspn(text, " ");
}

static void row(const char *label, const char *text)
{
    do {
        const size_t length = fitting(text, PAGE_COLUMNS - LABEL_COLUMNS - 3);
        printf("  %-*s %.*s\n", LABEL_COLUMNS, label, (int)length, text);
        text += length + strspn(text + length, " ");
        label = "";
    } while (*text);
}

static void row_if_there(const char *label, json_object *parent, const char *key)
{
    if (json_at(parent, key))
        row(label, json_text(parent, key));
}

static void add_place(struct text *list, json_object *thing)
{
    if (json_at(thing, "pci_address"))
        text_add_item(list, "PCI %s", json_text(thing, "pci_address"));
    if (json_at(thing, "numa_node"))
        text_add_item(list, "NUMA node %" PRIu64, json_count(thing, "numa_node"));
}

static void print_provider(const char *name, json_object *provider)
{
    struct text has = {""}, lacks = {""}, sizes = {""};
    json_object *masked = json_at(provider, "masked_atomic_sizes");

    row_if_there(name, provider, "error");
    if (!masked)
        return;
    if (json_count(provider, "max_inline"))
        text_add_item(&has, "%" PRIu64 " bytes inline", json_count(provider, "max_inline"));
    text_add_item(&has, "%" PRIu64 " slices", json_count(provider, "max_slices"));
    json_object_object_foreach (provider, key, value) {
        if (strcmp(key, "timestamps") == 0 && json_flag(value, ""))
            text_add_item(&has, "timestamps at %g MHz", json_real(provider, "clock_khz") / 1000);
        else if (json_object_is_type(value, json_type_boolean) && strcmp(key, "hardware") != 0)
            text_add_item(json_flag(value, "") ? &has : &lacks, "%s", spaced(key).text);
    }
    json_for_each (size, masked)
        text_add_item(&sizes, "%.0f", json_real(size, ""));
    if (sizes.text[0])
        text_add_item(&has, "masked atomics of %s bytes", sizes.text);
    else
        text_add_item(&lacks, "masked atomics");
    row(name, has.text);
    if (lacks.text[0])
        row("  without", lacks.text);
}

static void print_port(json_object *port)
{
    struct text facts = text_of("%s, %s, %g Gb/s, MTU %" PRIu64 " of %" PRIu64, json_text(port, "state"),
                                json_text(port, "link_layer"), json_real(port, "speed_mbps") / 1000,
                                json_count(port, "active_mtu_bytes"), json_count(port, "max_mtu_bytes"));

    if (json_count(port, "lid"))
        text_add_item(&facts, "LID %" PRIu64, json_count(port, "lid"));
    text_add_item(&facts, "messages up to %s", format_bytes(json_real(port, "max_msg_sz")).text);
    row(text_of("port %" PRIu64, json_count(port, "port")).text, facts.text);
    json_for_each (gid, json_at(port, "gids"))
        row(text_of("  GID %" PRIu64, json_count(gid, "index")).text,
            text_of("%s  %s%s%s", json_text(gid, "type"), json_text(gid, "gid"),
                    json_at(gid, "interface") ? " on " : "", json_text(gid, "interface"))
                .text);
}

static void print_attributes(json_object *attributes)
{
    const struct text model =
        text_of("vendor 0x%04" PRIx64 ", part %" PRIu64 ", firmware %s", json_count(attributes, "vendor_id"),
                json_count(attributes, "vendor_part_id"), json_text(attributes, "fw_ver"));
    struct text limits = text_of("%" PRIu64 " queue pairs of %" PRIu64 " requests",
                                 json_count(attributes, "max_qp"), json_count(attributes, "max_qp_wr"));

    text_add_item(&limits, "%" PRIu64 " entries in a CQ", json_count(attributes, "max_cqe"));
    text_add_item(&limits, "%" PRIu64 " regions", json_count(attributes, "max_mr"));
    text_add_item(&limits, "%" PRIu64 " reads in flight and %" PRIu64 " served",
                  json_count(attributes, "max_qp_init_rd_atom"), json_count(attributes, "max_qp_rd_atom"));
    row("model", model.text);
    row("limits", limits.text);
}

/* Only a provider that can drive the device says. */
static bool is_emulated(json_object *providers)
{
    json_object_object_foreach (providers, name, provider) {
        (void)name;
        if (json_at(provider, "hardware"))
            return !json_flag(provider, "hardware");
    }
    return false;
}

static void print_device(json_object *device)
{
    struct text identity =
        text_of("GUID %s, %s transport", json_text(device, "guid"), json_text(device, "transport"));
    json_object *providers = json_at(device, "providers");

    printf("\nDevice %s\n", json_text(device, "name"));
    add_place(&identity, device);
    if (providers && is_emulated(providers))
        text_add_item(&identity, "emulated in software");
    row("identity", identity.text);
    if (providers) {
        print_attributes(json_at(device, "attributes"));
        json_for_each (port, json_at(device, "ports"))
            print_port(port);
        json_object_object_foreach (providers, name, provider)
            print_provider(name, provider);
    }
    row_if_there("error", device, "error");
}

static void print_places(json_object *places)
{
    json_for_each (place, places) {
        struct text facts = {""}, ports = {""};

        add_place(&facts, place);
        if (*json_text(place, "cpus"))
            text_add_item(&facts, "CPUs %s", json_text(place, "cpus"));
        row(json_text(place, "target"), facts.text);
        json_for_each (port, json_at(place, "nearest"))
            text_add_item(&ports, "%s port %" PRIu64, json_text(port, "device"), json_count(port, "port"));
        if (ports.text[0])
            row("  nearest", ports.text);
    }
}

static void print_choice(json_object *choice)
{
    json_object *domains = json_at(choice, "domains");

    puts("\nWhat peal would choose");
    if (json_length(domains) == 0) {
        row_if_there("provider", choice, "provider");
        row_if_there("  because", choice, "reason");
    }
    json_for_each (domain, domains) {
        struct text facts = text_of("%s port %" PRIu64 ", provider %s", json_text(domain, "device"),
                                    json_count(domain, "port"), json_text(domain, "provider"));

        add_place(&facts, domain);
        row(text_of("domain %zu", domain_index + 1).text, facts.text);
        row_if_there("  because", domain, "reason");
        row_if_there("  address", domain, "gid_reason");
        row_if_there("  class", domain, "traffic_class_reason");
        row_if_there("  QPs", domain, "qp_type_reason");
    }
    row_if_there("error", choice, "error");
}

static void print_configuration(json_object *configuration)
{
    struct text defaults = {""};

    puts("\nConfiguration");
    json_object_object_foreach (configuration, key, entry) {
        if (json_flag(entry, "default"))
            text_add_item(&defaults, "%s=%s", key, json_text(entry, "value"));
        else
            row(key, json_text(entry, "value"));
    }
    row("defaults", defaults.text);
}

static void print_checks(json_object *checks)
{
    puts("\nHost checks");
    json_object_object_foreach (checks, key, check) {
        const char *status = json_at(check, "remedy") ? "WARNING" : json_text(check, "status");

        row(spaced(key).text, text_of("%s: %s", status, json_text(check, "finding")).text);
        row_if_there("  remedy", check, "remedy");
    }
}

void print_report(json_object *report)
{
    json_object *devices = json_at(report, "devices");
    const size_t count = json_length(devices);

    printf("peal %s, %zu RDMA device%s\n", json_text(report, "version"), count, count == 1 ? "" : "s");
    json_for_each (device, devices)
        print_device(device);
    puts("\nShared memory");
    print_provider("shm", json_at(report, "shm"));
    puts("\nSockets");
    print_provider("tcp", json_at(report, "tcp"));
    row_if_there("  used", report, "tcp/use");
    puts("\nTopology");
    print_places(json_at(report, "topology/nodes"));
    print_places(json_at(report, "topology/gpus"));
    row_if_there("error", report, "topology/error");
    print_choice(json_at(report, "choice"));
    print_configuration(json_at(report, "configuration"));
    print_checks(json_at(report, "checks"));
}
