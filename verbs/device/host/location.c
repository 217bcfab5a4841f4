/* Asks the kernel, and the CUDA driver if the application has loaded it, where memory is. */
#include "verbs/device/host/location.h"

#include <dlfcn.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

/* From the CUDA driver's API, whose calls return 0 on success. */
enum {
    CUDA_ATTRIBUTE_MEMORY_TYPE = 2,
    CUDA_ATTRIBUTE_DEVICE_ORDINAL = 9,
    CUDA_MEMORY_OF_DEVICE = 2,
};

/* CUDA's ordinals depend on the environment, so the GPU is known by its PCI address. */
static bool ask_cuda(void *driver, const void *memory, struct pci_address *pci)
{
    int (*get_attribute)(void *value, int attribute, unsigned long long address) =
        dlsym(driver, "cuPointerGetAttribute");
    int (*get_device)(int *device, int ordinal) = dlsym(driver, "cuDeviceGet");
    int (*get_bus_id)(char *text, int capacity, int device) = dlsym(driver, "cuDeviceGetPCIBusId");
    char address[PEAL_PCI_ADDRESS_BYTES];
    unsigned type;
    int ordinal;
    int device;

    return get_attribute && get_device && get_bus_id &&
           get_attribute(&type, CUDA_ATTRIBUTE_MEMORY_TYPE, (uintptr_t)memory) == 0 &&
           type == CUDA_MEMORY_OF_DEVICE &&
           get_attribute(&ordinal, CUDA_ATTRIBUTE_DEVICE_ORDINAL, (uintptr_t)memory) == 0 &&
           get_device(&device, ordinal) == 0 && get_bus_id(address, sizeof address, device) == 0 &&
           pci_address_parse(address, pci);
}

static bool on_gpu(const void *memory, struct pci_address *pci)
{
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);

    if (!driver)
        return false;
    const bool found = ask_cuda(driver, memory, pci);
    dlclose(driver);
    return found;
}

/* With no destination move_pages only reports, and unlike get_mempolicy it faults nothing in. */
static bool on_node(const void *memory, uint32_t *node)
{
    int status = -1;

    if (syscall(SYS_move_pages, 0, 1UL, &memory, NULL, &status, 0) != 0 || status < 0)
        return false;
    *node = (uint32_t)status;
    return true;
}

struct place location_of(const void *memory)
{
    struct place place = {.kind = PLACE_NODE};

    if (memory && on_gpu(memory, &place.pci)) {
        char address[PEAL_PCI_ADDRESS_BYTES];
        place.kind = PLACE_PCI;
        pci_address_print(&place.pci, address);
        snprintf(place.what, sizeof place.what, "the memory's GPU, %s", address);
    } else if (memory && on_node(memory, &place.number)) {
        snprintf(place.what, sizeof place.what, "the memory's NUMA node, %u", place.number);
    } else if (syscall(SYS_getcpu, NULL, &place.number, NULL) == 0) {
        snprintf(place.what, sizeof place.what, "this thread's NUMA node, %u", place.number);
    } else {
        place.kind = PLACE_NONE;
    }
    return place;
}
