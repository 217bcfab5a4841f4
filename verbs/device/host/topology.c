/* Finds nodes, GPUs and NICs in hwloc's tree, and measures the way between two of them. */
#include "verbs/device/host/topology.h"

#include "verbs/base/error.h"
#include "verbs/device/host/sysfs.h"

enum {
    VENDOR_AMD = 0x1002,
    VENDOR_NVIDIA = 0x10de,
    VENDOR_INTEL = 0x8086,
    CLASS_VGA = 0x0300,
    CLASS_3D = 0x0302,
    CLASS_OTHER_DISPLAY = 0x0380,
    CLASS_ACCELERATOR = 0x1200,
};

/* Where it has none, hwloc's Linux component complains on standard error. These are the files that it tries.
 */
static bool has_cpu_topology(void)
{
    static const char *const files[] = {"package_cpus", "core_cpus", "core_siblings", "thread_siblings"};
    const int32_t first_online = sysfs_number(0, "/sys/devices/system/cpu/online");

    for (size_t i = 0; i < ARRAY_LENGTH(files); i++)
        if (sysfs_exists("/sys/devices/system/cpu/cpu%d/topology/%s", first_online, files[i]))
            return true;
    return false;
}

int topology_load(const char *xml_path, hwloc_topology_t *topology)
{
    /*
     * Linux's own files say all that is needed. Of these others, the first moves the thread from CPU to CPU,
     * and the rest open displays or start vendors' runtimes in the application's process.
     */
    static const char *const unwanted[] = {"x86", "pci", "gl", "opencl", "cuda", "nvml", "rsmi", "levelzero"};

    if (hwloc_topology_init(topology) != 0)
        return refuse_errno("cannot start hwloc");
    for (size_t i = 0; i < ARRAY_LENGTH(unwanted); i++)
        hwloc_topology_set_components(*topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, unwanted[i]);
    if (!has_cpu_topology())
        hwloc_topology_set_components(*topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "linux");
    /* A NIC is near its node whether or not this process may run there. */
    hwloc_topology_set_flags(*topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
    hwloc_topology_set_cache_types_filter(*topology, HWLOC_TYPE_FILTER_KEEP_NONE);
    hwloc_topology_set_type_filter(*topology, HWLOC_OBJ_BRIDGE, HWLOC_TYPE_FILTER_KEEP_ALL);
    hwloc_topology_set_type_filter(*topology, HWLOC_OBJ_PCI_DEVICE, HWLOC_TYPE_FILTER_KEEP_ALL);
    if ((!xml_path || hwloc_topology_set_xml(*topology, xml_path) == 0) &&
        hwloc_topology_load(*topology) == 0)
        return 0;

    const int result =
        refuse_errno("hwloc cannot load the topology of %s", xml_path ? xml_path : "this host");
    hwloc_topology_destroy(*topology);
    return result;
}

/* A server's management console and a CPU's built-in graphics are VGA devices too. */
static bool is_gpu(const struct hwloc_pcidev_attr_s *pci)
{
    if (pci->vendor_id == VENDOR_INTEL)
        return pci->class_id == CLASS_OTHER_DISPLAY;
    return (pci->vendor_id == VENDOR_NVIDIA || pci->vendor_id == VENDOR_AMD) &&
           (pci->class_id == CLASS_VGA || pci->class_id == CLASS_3D || pci->class_id == CLASS_OTHER_DISPLAY ||
            pci->class_id == CLASS_ACCELERATOR);
}

static uint64_t bus_order(hwloc_obj_t object)
{
    const struct hwloc_pcidev_attr_s *pci = &object->attr->pcidev;

    return (uint64_t)pci->domain << 16 | (uint64_t)pci->bus << 8 | (uint64_t)pci->dev << 3 | pci->func;
}

/* hwloc's own order is by socket, which need not be that of the addresses. */
static hwloc_obj_t next_gpu(hwloc_topology_t topology, hwloc_obj_t previous)
{
    hwloc_obj_t next = NULL;

    for (hwloc_obj_t each = NULL; (each = hwloc_get_next_pcidev(topology, each)) != NULL;)
        if (is_gpu(&each->attr->pcidev) && (!previous || bus_order(each) > bus_order(previous)) &&
            (!next || bus_order(each) < bus_order(next)))
            next = each;
    return next;
}

static hwloc_obj_t find_pci(hwloc_topology_t topology, const struct pci_address *pci)
{
    return hwloc_get_pcidev_by_busid(topology, pci->domain, pci->bus, pci->device, pci->function);
}

static int refuse_place(hwloc_topology_t topology, const struct place *place)
{
    char nodes[128] = "";

    if (place->kind == PLACE_PCI)
        return refuse(ENOENT, "this host has no %s; `lspci -D` lists them", place->what);
    if (place->kind == PLACE_GPU)
        return refuse(ENOENT, "this host has no %s: it has %zu, counted from 0", place->what,
                      topology_list_gpus(topology, NULL, 0));
    hwloc_bitmap_list_snprintf(nodes, sizeof nodes, hwloc_topology_get_topology_nodeset(topology));
    return refuse(ENOENT, "this host has no %s: its nodes are %s", place->what, nodes);
}

int topology_find_place(hwloc_topology_t topology, const struct place *place, hwloc_obj_t *object)
{
    *object = NULL;
    switch (place->kind) {
    case PLACE_NONE:
        break;
    case PLACE_NODE:
        *object = hwloc_get_numanode_obj_by_os_index(topology, place->number);
        break;
    case PLACE_GPU:
        *object = next_gpu(topology, NULL);
        for (uint32_t ordinal = 0; *object && ordinal < place->number; ordinal++)
            *object = next_gpu(topology, *object);
        break;
    case PLACE_PCI:
        *object = find_pci(topology, &place->pci);
        break;
    }
    return *object || !place->named ? 0 : refuse_place(topology, place);
}

hwloc_obj_t topology_find_device(hwloc_topology_t topology, const struct peal_device_info *device)
{
    struct pci_address pci;
    hwloc_obj_t object = pci_address_parse(device->pci_address, &pci) ? find_pci(topology, &pci) : NULL;

    if (!object && device->numa_node >= 0)
        object = hwloc_get_numanode_obj_by_os_index(topology, (unsigned)device->numa_node);
    return object;
}

/* The smallest object of a type that holds all the CPUs near `object`; NULL if they lie in several. */
static hwloc_obj_t enclosing(hwloc_topology_t topology, hwloc_obj_type_t type, hwloc_obj_t object)
{
    hwloc_const_cpuset_t cpus = hwloc_get_non_io_ancestor_obj(topology, object)->cpuset;
    hwloc_obj_t smallest = NULL;

    if (object->type == type)
        return object;
    if (hwloc_bitmap_iszero(cpus))
        return NULL;
    for (hwloc_obj_t each = NULL; (each = hwloc_get_next_obj_by_type(topology, type, each)) != NULL;)
        if (hwloc_bitmap_isincluded(cpus, each->cpuset) &&
            (!smallest || hwloc_bitmap_weight(each->cpuset) < hwloc_bitmap_weight(smallest->cpuset)))
            smallest = each;
    return smallest;
}

/* 0 if the firmware does not say. */
static uint64_t numa_distance(hwloc_topology_t topology, hwloc_obj_t from, hwloc_obj_t to)
{
    struct hwloc_distances_s *matrix;
    unsigned count = 1;
    hwloc_uint64_t there = 0;
    hwloc_uint64_t back;

    if (!from || !to ||
        hwloc_distances_get_by_type(topology, HWLOC_OBJ_NUMANODE, &count, &matrix,
                                    HWLOC_DISTANCES_KIND_MEANS_LATENCY, 0) != 0 ||
        count == 0)
        return 0;
    hwloc_distances_obj_pair_values(matrix, from, to, &there, &back);
    hwloc_distances_release(topology, matrix);
    return there;
}

/* False unless the two are under one host bridge. */
static bool pci_distance(hwloc_obj_t from, hwloc_obj_t to, struct distance *distance)
{
    uint64_t up = 0;

    for (hwloc_obj_t above = from; hwloc_obj_type_is_io(above->type); above = above->parent, up++) {
        uint64_t down = 0;
        for (hwloc_obj_t below = to; hwloc_obj_type_is_io(below->type); below = below->parent, down++) {
            if (below != above)
                continue;
            const bool functions_of_one = bus_order(from) >> 3 == bus_order(to) >> 3;
            distance->proximity = functions_of_one                            ? PROXIMITY_DEVICE
                                  : hwloc_obj_type_is_io(above->parent->type) ? PROXIMITY_SWITCH
                                                                              : PROXIMITY_HOST_BRIDGE;
            /* Traffic that turns in the root complex is equally slow from any depth. */
            distance->steps = distance->proximity == PROXIMITY_HOST_BRIDGE ? 0 : up + down;
            return true;
        }
    }
    return false;
}

struct distance topology_distance(hwloc_topology_t topology, hwloc_obj_t from, hwloc_obj_t to)
{
    struct distance distance = {.proximity = PROXIMITY_UNKNOWN};

    if (!from || !to || pci_distance(from, to, &distance))
        return distance;

    hwloc_obj_t from_node = enclosing(topology, HWLOC_OBJ_NUMANODE, from);
    hwloc_obj_t to_node = enclosing(topology, HWLOC_OBJ_NUMANODE, to);
    hwloc_obj_t from_package = enclosing(topology, HWLOC_OBJ_PACKAGE, from);
    hwloc_obj_t to_package = enclosing(topology, HWLOC_OBJ_PACKAGE, to);
    /* A socket's ordinary and high-bandwidth memory are two nodes of the same CPUs. */
    if (from_node && to_node && hwloc_bitmap_isequal(from_node->cpuset, to_node->cpuset))
        return (struct distance){.proximity = PROXIMITY_NODE};
    if (from_package && from_package == to_package)
        distance.proximity = PROXIMITY_PACKAGE;
    else if ((from_package && to_package) || (from_node && to_node))
        distance.proximity = PROXIMITY_REMOTE;
    distance.steps = numa_distance(topology, from_node, to_node);
    return distance;
}

size_t topology_list_gpus(hwloc_topology_t topology, struct peal_gpu_info *gpus, size_t capacity)
{
    size_t count = 0;

    for (hwloc_obj_t gpu = NULL; (gpu = next_gpu(topology, gpu)) != NULL; count++) {
        if (count >= capacity)
            continue;
        const struct hwloc_pcidev_attr_s *pci = &gpu->attr->pcidev;
        hwloc_obj_t node = enclosing(topology, HWLOC_OBJ_NUMANODE, gpu);
        gpus[count] = (struct peal_gpu_info){.size = sizeof *gpus,
                                             .numa_node = node ? (int32_t)node->os_index : -1,
                                             .vendor_id = pci->vendor_id,
                                             .device_id = pci->device_id};
        pci_address_print(&(struct pci_address){pci->domain, pci->bus, pci->dev, pci->func},
                          gpus[count].pci_address);
    }
    return count;
}
