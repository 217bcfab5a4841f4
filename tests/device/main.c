/* Describes a NIC, or runs one experiment on it, for tests/device/run. */
#include "tests/device/experiments.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>

/* The last name in the path once its links are followed, which for a library ends in its version. */
static const char *real_name(const char *path)
{
    static char real[PATH_MAX];

    return realpath(path, real) ? strrchr(real, '/') + 1 : "not in sysfs";
}

static void describe_software(struct ibv_context *context)
{
    void *libibverbs = dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD);
    struct link_map *library;
    char path[PATH_MAX];
    Dl_info provider;

    snprintf(path, sizeof path, "%s/device/driver", context->device->ibdev_path);
    printf("driver     %s", real_name(path));
    if (dladdr((void *)context->ops.post_recv, &provider))
        printf("; provider %s", real_name(provider.dli_fname));
    if (!libibverbs || dlinfo(libibverbs, RTLD_DI_LINKMAP, (void *)&library) != 0)
        die("cannot find libibverbs");
    /* As in libibverbs.so.1.14.44.0, of rdma-core 44.0. */
    const char *name = real_name(library->l_name);
    int release_at = 0;

    (void)sscanf(name, "libibverbs.so.%*[0-9].%*[0-9].%n", &release_at);
    printf("\nrdma-core  %s\n", name + release_at);
}

static void describe(const char *name)
{
    struct peal_device_choice device = {.size = sizeof device};
    struct peal_device_attributes attributes = {.size = sizeof attributes};
    struct peal_port_attributes port = {.size = sizeof port};
    struct peal_capabilities capabilities = {.size = sizeof capabilities};

    printf("peal       %s\n", PEAL_VERSION);
    must(peal_device_find(PEAL_DEVICE_QUERY(.target = name, .flags = PEAL_FIND_INACTIVE), &device, 1));
    must(peal_device_attributes(device.name, &attributes));
    must(peal_port_attributes(device.name, device.port, &port));
    printf("device     %s: vendor 0x%04" PRIx32 ", part %" PRIu32 ", %s, %g Gb/s, MTU %" PRIu32 "\n",
           device.name, attributes.vendor_id, attributes.vendor_part_id,
           port.link_layer == PEAL_LINK_ETHERNET ? "Ethernet" : "InfiniBand", port.speed_mbps / 1e3,
           port.active_mtu_bytes);
    printf("firmware   %s\n", attributes.fw_ver);
    describe_software(raw_open_device(device.name));
    must(peal_capabilities(device.name, PEAL_PROVIDER_VERBS, &capabilities));
    if (!(capabilities.flags & PEAL_IS_HARDWARE))
        puts("EMULATED   no answer or timing below says anything of hardware");
}

int main(int argc, char **argv)
{
    const char *what = argc == 3 ? argv[1] : "";

    /* So that an experiment that hangs or crashes loses no earlier answer. */
    setlinebuf(stdout);
    if (strcmp(what, "describe") == 0)
        describe(argv[2]);
    else if (strcmp(what, "masked-16") == 0)
        try_masked_atomics(argv[2], 16);
    else if (strcmp(what, "masked-32") == 0)
        try_masked_atomics(argv[2], 32);
    else if (strcmp(what, "fence") == 0)
        try_fences(argv[2]);
    else if (strcmp(what, "gpu") == 0)
        try_gpu_writes(argv[2]);
    else
        return conclude("experiments",
                        refuse("usage: experiments describe|masked-16|masked-32|fence|gpu DEVICE"));
    return STATUS_OK;
}
