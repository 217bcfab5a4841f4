/* Generates file trees and topologies. */
#include "tests/support/hosts/hosts.h"

#include <ftw.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#define NIC "0207 [15b3:1021]"
#define GPU "0302 [10de:2330]"

static char root[] = "/tmp/peal-devices.XXXXXX";
static FILE *xml;

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)type, (void)walk;
    return remove(path);
}

static void remove_root(void)
{
    nftw(root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

const char *scratch_root(void)
{
    static bool made;

    if (!made)
        CHECK(mkdtemp(root) && atexit(remove_root) == 0);
    made = true;
    return root;
}

void scratch_write(const char *text, const char *path, ...)
{
    char full[PATH_MAX];
    const int length = snprintf(full, sizeof full, "%s/", scratch_root());
    va_list arguments;

    va_start(arguments, path);
    vsnprintf(full + length, sizeof full - length, path, arguments);
    va_end(arguments);
    for (char *slash = full + length; (slash = strchr(slash, '/')) != NULL; *slash++ = '/') {
        *slash = '\0';
        mkdir(full, 0700);
    }
    FILE *file = fopen(full, "we");
    CHECK(file && fprintf(file, "%s\n", text) > 0 && fclose(file) == 0);
}

static void end(int levels)
{
    while (levels-- > 0)
        fputs("</object>\n", xml);
}

/* Each node has one CPU, of its own number. */
static void part(const char *type, unsigned index, unsigned nodes)
{
    fprintf(xml,
            "<object type=\"%s\" os_index=\"%u\" cpuset=\"0x%x\" complete_cpuset=\"0x%x\" nodeset=\"0x%x\" "
            "complete_nodeset=\"0x%x\">\n",
            type, index, nodes, nodes, nodes, nodes);
}

static void node(unsigned index)
{
    part("Group", index, 1U << index);
    part("NUMANode", index, 1U << index);
    end(1);
    part("Core", index, 1U << index);
    part("PU", index, 1U << index);
    end(2);
}

static void host_bridge(unsigned bus)
{
    fprintf(xml, "<object type=\"Bridge\" bridge_type=\"0-1\" depth=\"0\" bridge_pci=\"0000:[%02x-%02x]\">\n",
            bus, bus + 15);
}

static void bridge(const char *address, unsigned first_bus, unsigned last_bus)
{
    fprintf(xml,
            "<object type=\"Bridge\" bridge_type=\"1-1\" depth=\"1\" bridge_pci=\"0000:[%02x-%02x]\" "
            "pci_busid=\"0000:%s\" pci_type=\"0604 [1000:c030] [0000:0000] 00\">\n",
            first_bus, last_bus, address);
}

static void function(unsigned bus, const char *slot, const char *type)
{
    fprintf(xml, "<object type=\"PCIDev\" pci_busid=\"0000:%02x:%s\" pci_type=\"%s [0000:0000] 00\"/>\n", bus,
            slot, type);
}

static void card(const char *port, unsigned bus, const char *type)
{
    bridge(port, bus, bus);
    function(bus, "00.0", type);
    end(1);
}

static void lone_card(unsigned bus, const char *type)
{
    char port[16];

    snprintf(port, sizeof port, "%02x:00.0", bus - 1);
    host_bridge(bus - 1);
    card(port, bus, type);
    end(1);
}

static void first_node(void)
{
    node(0);
    host_bridge(0x00);
    function(0x00, "02.0", "0300 [8086:4680]");
    card("00:1c.0", 0x02, "0300 [1a03:2000]");
    end(1);

    host_bridge(0x10);
    bridge("10:00.0", 0x11, 0x17);
    bridge("11:00.0", 0x12, 0x17);
    bridge("12:00.0", 0x13, 0x13);
    function(0x13, "00.0", NIC);
    function(0x13, "00.1", NIC);
    end(1);
    card("12:01.0", 0x14, GPU);
    bridge("12:02.0", 0x15, 0x17);
    bridge("15:00.0", 0x16, 0x17);
    card("16:00.0", 0x17, NIC);
    end(4);
    card("10:01.0", 0x18, NIC);
    card("10:02.0", 0x19, GPU);
    end(1);
    lone_card(0x21, NIC);
    end(1);
}

const char *server_xml(void)
{
    static const char distances[] = "10 12 32 21 12 10 32 21 32 32 10 12 21 21 12 10 ";
    static char path[PATH_MAX];

    snprintf(path, sizeof path, "%s/server.xml", scratch_root());
    xml = fopen(path, "we");
    CHECK(xml != NULL);
    fputs("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<!DOCTYPE topology SYSTEM \"hwloc2.dtd\">\n"
          "<topology version=\"2.0\">\n",
          xml);
    part("Machine", 0, 0xf);
    part("Package", 0, 0x3);
    first_node();
    node(1);
    lone_card(0x41, GPU);
    end(2);

    part("Package", 1, 0xc);
    node(2);
    host_bridge(0x80);
    card("80:00.0", 0x81, NIC);
    card("80:01.0", 0x82, "0108 [144d:a80a]");
    end(2);
    node(3);
    lone_card(0x31, "1200 [1002:74a1]");
    lone_card(0xc1, NIC);
    end(2);
    lone_card(0xe1, NIC);
    end(1);
    fprintf(xml,
            "<distances2 type=\"NUMANode\" nbobjs=\"4\" kind=\"5\" indexing=\"os\">\n"
            "<indexes length=\"8\">0 1 2 3 </indexes>\n<u64values length=\"%zu\">%s</u64values>\n"
            "</distances2>\n</topology>\n",
            strlen(distances), distances);
    CHECK_EQ(fclose(xml), 0);
    return path;
}
