/* Reports what peal would choose for each NUMA node and GPU, and as configured. On the main thread. */
#include "perf/common/cores.h"
#include "perf/info/report.h"

enum {
    GPUS_MAX = 256,
    NEAREST_MAX = 64,
};

static void add_nearest(json_object *into, const char *kind, size_t number)
{
    struct peal_device_choice choices[NEAREST_MAX] = {{.size = sizeof *choices}};
    const struct text target = text_of("%s:%zu", kind, number);

    json_add_text(into, "target", target.text);
    json_object *nearest = json_add_array(into, "nearest");
    const int count = peal_device_find(PEAL_DEVICE_QUERY(.target = target.text), choices, NEAREST_MAX);
    for (int i = 0; i < count && i < NEAREST_MAX && choices[i].rank == 0; i++) {
        json_object *port = json_add_object(nearest, NULL);
        json_add_text(port, "device", choices[i].name);
        json_add_count(port, "port", choices[i].port);
        json_add_text(port, "reason", choices[i].reason);
    }
}

static void add_nodes(json_object *all)
{
    cpu_set_t nodes;

    if (!cores_parse(read_line("/sys/devices/system/node/online", "").text, &nodes))
        return;
    for (size_t node = 0; node < CPU_SETSIZE; node++) {
        if (!CPU_ISSET(node, &nodes))
            continue;
        json_object *into = json_add_object(all, NULL);
        add_node(into, (int32_t)node);
        json_add_text(into, "cpus",
                      read_line(text_of("/sys/devices/system/node/node%zu/cpulist", node).text, "").text);
        add_nearest(into, "cpu", node);
    }
}

void add_topology(json_object *report)
{
    struct peal_gpu_info gpus[GPUS_MAX] = {{.size = sizeof *gpus}};
    json_object *topology = json_add_object(report, "topology");

    add_nodes(json_add_array(topology, "nodes"));
    json_object *all = json_add_array(topology, "gpus");
    const int count = note_error(topology, peal_gpu_list(gpus, GPUS_MAX));
    for (int i = 0; i < count && i < GPUS_MAX; i++) {
        json_object *into = json_add_object(all, NULL);
        json_add_text(into, "pci_address", gpus[i].pci_address);
        json_add_count(into, "vendor_id", gpus[i].vendor_id);
        json_add_count(into, "device_id", gpus[i].device_id);
        add_node(into, gpus[i].numa_node);
        add_nearest(into, "gpu", (size_t)i);
    }
}

static int add_gid_choice(json_object *into, const struct peal_domain_info *domain, uint32_t configured)
{
    struct peal_gid_choice choice = {.size = sizeof choice,
                                     .index = configured == PEAL_ZERO ? 0 : configured};
    const int result = configured ? peal_gid_type(domain->device, domain->port, choice.index)
                                  : peal_gid_choose(domain->device, domain->port, NULL, &choice);

    if (result < 0)
        return result;
    if (configured)
        snprintf(choice.reason, sizeof choice.reason, "gid_index asks for GID %u", choice.index);
    json_add_count(into, "gid_index", choice.index);
    json_add_text(into, "gid_reason", choice.reason);
    return 0;
}

static int add_traffic_class(json_object *into, const struct peal_domain_info *domain, uint32_t configured)
{
    static const char *const sources[] = {
        [PEAL_CLASS_UNSET] = "none is set in the configuration, on the port or for rdma_cm",
        [PEAL_CLASS_OF_PORT] = "it is set on the port",
        [PEAL_CLASS_OF_RDMA_CM] = "it is rdma_cm's default_roce_tos for the port",
    };
    struct peal_port_attributes port = {.size = sizeof port};
    const int result = peal_port_attributes(domain->device, domain->port, &port);
    char reason[128];

    if (result < 0)
        return result;

    const uint32_t class = configured == PEAL_ZERO ? 0 : configured ? configured : port.traffic_class;
    snprintf(reason, sizeof reason, "traffic class %u: %s", class,
             configured ? "traffic_class asks for it" : sources[port.traffic_class_source]);
    json_add_count(into, "traffic_class", class);
    json_add_text(into, "traffic_class_reason", reason);
    return 0;
}

/* A runtime that asks for DC and cannot have it does not open, and says why. */
static int add_qp_type(json_object *into, const struct peal_domain_info *domain, enum peal_qp_type configured)
{
    struct peal_capabilities can = {.size = sizeof can};
    const int result = peal_capabilities(domain->device, domain->provider, &can);

    if (result < 0)
        return result;
    json_add_text(into, "qp_type", configured == PEAL_QP_DC ? "dc" : "rc");
    json_add_text(into, "qp_type_reason",
                  configured == PEAL_QP_DC                 ? "DC: qp_type asks for it"
                  : can.flags & PEAL_CAN_DC                ? "no DC, unless qp_type asks for it"
                  : domain->provider == PEAL_PROVIDER_MLX5 ? "no DC: the device lacks it"
                                                           : "no DC: it needs the mlx5 provider");
    return 0;
}

static int add_domain(json_object *into, struct peal_runtime *runtime, uint32_t number,
                      const struct peal_transport *transport)
{
    struct peal_domain_info domain = {.size = sizeof domain};
    int result = peal_domain_info(runtime, number, &domain);

    if (result < 0)
        return result;
    json_add_text(into, "device", domain.device);
    json_add_count(into, "port", domain.port);
    json_add_text(into, "provider", peal_provider_name(domain.provider));
    add_node(into, domain.numa_node);
    json_add_text(into, "reason", domain.reason);
    result = add_gid_choice(into, &domain, transport->gid_index);
    if (result == 0)
        result = add_traffic_class(into, &domain, transport->traffic_class);
    return result < 0 ? result : add_qp_type(into, &domain, transport->qp_type);
}

static const char *why_no_nic(const struct peal_config *config)
{
    if (config->provider == PEAL_PROVIDER_SHM || config->provider == PEAL_PROVIDER_TCP)
        return "the configuration asks for it";
    return peal_device_find(PEAL_DEVICE_QUERY(.port = config->port), NULL, 0) < 0 ? peal_error()
                                                                                  : "no NIC could be used";
}

static int describe_runtime(json_object *into, struct peal_runtime *runtime, const struct peal_config *config)
{
    struct peal_runtime_info info = {.size = sizeof info};
    int result = peal_runtime_info(runtime, &info);

    if (result < 0)
        return result;
    json_add_text(into, "provider", peal_provider_name(info.provider));
    if (info.domains == 0)
        json_add_text(into, "reason", why_no_nic(config));
    json_object *domains = json_add_array(into, "domains");
    for (uint32_t number = 1; result == 0 && number <= info.domains; number++)
        result = add_domain(json_add_object(domains, NULL), runtime, number, &config->transport);
    return result;
}

/* Only opening a runtime shows all that it chooses. It gets no poller thread, whose core may be in use. */
enum status add_choice(json_object *report, const struct peal_config *config)
{
    json_object *into = json_add_object(report, "choice");
    struct peal_config trial = *config;
    struct peal_runtime *runtime;

    trial.cpus = NULL;
    trial.ring_pollers = 0;
    trial.direct_pollers = 1;
    enum status status = status_of_setup(note_error(into, peal_open(&trial, &runtime)));

    if (status)
        return status;
    status = status_of_setup(note_error(into, describe_runtime(into, runtime, config)));
    peal_close(runtime);
    return status;
}

void add_configuration(json_object *report, const struct peal_config *config)
{
    json_object *all = json_add_object(report, "configuration");
    struct peal_config_entry entry = {.size = sizeof entry};

    for (uint32_t index = 0; peal_config_entry(config, index, &entry) == 0; index++) {
        json_object *into = json_add_object(all, entry.key);
        json_add_text(into, "value", entry.value);
        json_add_flag(into, "default", entry.is_default);
    }
}
