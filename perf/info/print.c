/* Lays the report out for a terminal: headings, and under them labelled rows that wrap. */
#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

#include "perf/common/units.h"
#include "perf/info/report.h"

enum {
    PAGE_COLUMNS = 100,
    LABEL_COLUMNS = 20,
    TEXT_BYTES = 4096,
};

/* Phrases with commas between them. */
struct phrases {
    char text[TEXT_BYTES];
};

PRINTF_LIKE(2) static void add(struct phrases *list, const char *format, ...)
{
    size_t length = strlen(list->text);
    va_list arguments;

    if (length > 0 && length + sizeof ", " < sizeof list->text)
        length += (size_t)sprintf(list->text + length, ", ");
    va_start(arguments, format);
    vsnprintf(list->text + length, sizeof list->text - length, format, arguments);
    va_end(arguments);
}

static struct words spaced(const char *key)
{
    struct words words;

    snprintf(words.text, sizeof words.text, "%s", key);
    for (char *at = words.text; (at = strchr(at, '_')) != NULL;)
        *at = ' ';
    return words;
}

/* How much of the text goes on a line: up to a space, and for choice one after a comma or the like. */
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

static void add_place(struct phrases *list, json_object *thing)
{
    if (json_at(thing, "pci_address"))
        add(list, "PCI %s", json_text(thing, "pci_address"));
    if (json_at(thing, "numa_node"))
        add(list, "NUMA node %" PRIu64, json_count(thing, "numa_node"));
}

static void print_provider(const char *name, json_object *provider)
{
    struct phrases has = {""};
    struct phrases lacks = {""};
    struct phrases sizes = {""};
    json_object *masked = json_at(provider, "masked_atomic_sizes");

    row_if_there(name, provider, "error");
    if (!masked)
        return;
    if (json_count(provider, "max_inline"))
        add(&has, "%" PRIu64 " bytes inline", json_count(provider, "max_inline"));
    add(&has, "%" PRIu64 " slices", json_count(provider, "max_slices"));
    json_object_object_foreach(provider, key, value)
    {
        if (strcmp(key, "timestamps") == 0 && json_flag(value, ""))
            add(&has, "timestamps at %g MHz", json_real(provider, "clock_khz") / 1000);
        else if (json_object_is_type(value, json_type_boolean) && strcmp(key, "hardware") != 0)
            add(json_flag(value, "") ? &has : &lacks, "%s", spaced(key).text);
    }
    for (size_t i = 0; i < json_length(masked); i++)
        add(&sizes, "%.0f", json_real_item(masked, i));
    if (sizes.text[0])
        add(&has, "masked atomics of %s bytes", sizes.text);
    else
        add(&lacks, "masked atomics");
    row(name, has.text);
    if (lacks.text[0])
        row("  without", lacks.text);
}

static void print_port(json_object *port)
{
    struct phrases facts = {""};
    json_object *gids = json_at(port, "gids");
    char label[32];

    add(&facts, "%s, %s", json_text(port, "state"), json_text(port, "link_layer"));
    add(&facts, "%g Gb/s", json_real(port, "speed_mbps") / 1000);
    add(&facts, "MTU %" PRIu64 " of %" PRIu64, json_count(port, "active_mtu_bytes"),
        json_count(port, "max_mtu_bytes"));
    if (json_count(port, "lid"))
        add(&facts, "LID %" PRIu64, json_count(port, "lid"));
    add(&facts, "messages up to %s", format_bytes(json_real(port, "max_msg_sz")).text);
    snprintf(label, sizeof label, "port %" PRIu64, json_count(port, "port"));
    row(label, facts.text);

    for (size_t i = 0; i < json_length(gids); i++) {
        json_object *gid = json_item(gids, i);
        struct phrases entry = {""};
        add(&entry, "%s  %s%s%s", json_text(gid, "type"), json_text(gid, "gid"),
            json_at(gid, "interface") ? " on " : "", json_text(gid, "interface"));
        snprintf(label, sizeof label, "  GID %" PRIu64, json_count(gid, "index"));
        row(label, entry.text);
    }
}

static void print_attributes(json_object *attributes)
{
    struct phrases model = {""};
    struct phrases limits = {""};

    add(&model, "vendor 0x%04" PRIx64 ", part %" PRIu64 ", firmware %s", json_count(attributes, "vendor_id"),
        json_count(attributes, "vendor_part_id"), json_text(attributes, "fw_ver"));
    row("model", model.text);
    add(&limits, "%" PRIu64 " queue pairs of %" PRIu64 " requests", json_count(attributes, "max_qp"),
        json_count(attributes, "max_qp_wr"));
    add(&limits, "%" PRIu64 " entries in a CQ", json_count(attributes, "max_cqe"));
    add(&limits, "%" PRIu64 " regions", json_count(attributes, "max_mr"));
    add(&limits, "%" PRIu64 " reads in flight and %" PRIu64 " served",
        json_count(attributes, "max_qp_init_rd_atom"), json_count(attributes, "max_qp_rd_atom"));
    row("limits", limits.text);
}

static void print_device(json_object *device)
{
    struct phrases identity = {""};
    json_object *ports = json_at(device, "ports");
    json_object *providers = json_at(device, "providers");

    printf("\nDevice %s\n", json_text(device, "name"));
    add(&identity, "GUID %s, %s transport", json_text(device, "guid"), json_text(device, "transport"));
    add_place(&identity, device);
    if (json_at(providers, "verbs/hardware") && !json_flag(providers, "verbs/hardware"))
        add(&identity, "emulated in software");
    row("identity", identity.text);
    if (providers) {
        print_attributes(json_at(device, "attributes"));
        for (size_t i = 0; i < json_length(ports); i++)
            print_port(json_item(ports, i));
        json_object_object_foreach(providers, name, provider) print_provider(name, provider);
    }
    row_if_there("error", device, "error");
}

static void print_places(json_object *places)
{
    for (size_t i = 0; i < json_length(places); i++) {
        json_object *place = json_item(places, i);
        json_object *nearest = json_at(place, "nearest");
        struct phrases facts = {""};
        struct phrases ports = {""};

        add_place(&facts, place);
        if (*json_text(place, "cpus"))
            add(&facts, "CPUs %s", json_text(place, "cpus"));
        row(json_text(place, "target"), facts.text);
        for (size_t j = 0; j < json_length(nearest); j++)
            add(&ports, "%s port %" PRIu64, json_text(json_item(nearest, j), "device"),
                json_count(json_item(nearest, j), "port"));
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
    for (size_t i = 0; i < json_length(domains); i++) {
        json_object *domain = json_item(domains, i);
        struct phrases facts = {""};
        char label[32];

        add(&facts, "%s port %" PRIu64, json_text(domain, "device"), json_count(domain, "port"));
        add(&facts, "provider %s", json_text(domain, "provider"));
        add_place(&facts, domain);
        snprintf(label, sizeof label, "domain %zu", i + 1);
        row(label, facts.text);
        row_if_there("  because", domain, "reason");
        row_if_there("  address", domain, "gid_reason");
    }
    row_if_there("error", choice, "error");
}

static void print_configuration(json_object *configuration)
{
    struct phrases defaults = {""};

    puts("\nConfiguration");
    json_object_object_foreach(configuration, key, entry)
    {
        if (json_flag(entry, "default"))
            add(&defaults, "%s=%s", key, json_text(entry, "value"));
        else
            row(key, json_text(entry, "value"));
    }
    row("defaults", defaults.text);
}

static void print_checks(json_object *checks)
{
    puts("\nHost checks");
    json_object_object_foreach(checks, key, check)
    {
        char text[TEXT_BYTES];
        const char *status = json_text(check, "status");

        snprintf(text, sizeof text, "%s: %s", json_at(check, "remedy") ? "WARNING" : status,
                 json_text(check, "finding"));
        row(spaced(key).text, text);
        row_if_there("  remedy", check, "remedy");
    }
}

void print_report(json_object *report)
{
    json_object *devices = json_at(report, "devices");
    const size_t count = json_length(devices);

    printf("peal %s, %zu RDMA device%s\n", json_text(report, "version"), count, count == 1 ? "" : "s");
    for (size_t i = 0; i < count; i++)
        print_device(json_item(devices, i));
    puts("\nShared memory");
    print_provider("shm", json_at(report, "shm"));
    puts("\nTopology");
    print_places(json_at(report, "topology/nodes"));
    print_places(json_at(report, "topology/gpus"));
    row_if_there("error", report, "topology/error");
    print_choice(json_at(report, "choice"));
    print_configuration(json_at(report, "configuration"));
    print_checks(json_at(report, "checks"));
}
