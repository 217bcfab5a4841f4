/* Wraps the calls of libibverbs, libmlx5, libefa and librdmacm that make, query or change something. */
#include "tests/faults/resources/ledger.h"

#include <errno.h>
#include <infiniband/efadv.h>
#include <infiniband/mlx5dv.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>

#undef ibv_query_port
#undef ibv_reg_mr

/* An object that is still in use stays, and so stays in the ledger. */
#define RELEASES(type, name)                          \
    WRAP(int, name, (type thing))                     \
    {                                                 \
        return released(__real_##name(thing), thing); \
    }

static int released(int result, const void *thing)
{
    if (result == 0)
        ledger_strike(thing);
    return result;
}

/* The calls that verbs.h makes inline go through a table in the context. This is the provider's own. */
static struct verbs_context provider;

#define MAKES_INLINE(type, name, attributes_type)                                                    \
    static type name(struct ibv_context *context, attributes_type attributes)                        \
    {                                                                                                \
        if (inject_strikes("ibv_" #name, ENOMEM, CALLER))                                            \
            return NULL;                                                                             \
        return ledger_enter(HELD_OBJECTS, provider.name(context, attributes), "ibv_" #name, CALLER); \
    }

MAKES_INLINE(struct ibv_cq_ex *, create_cq_ex, struct ibv_cq_init_attr_ex *)
MAKES_INLINE(struct ibv_qp *, create_qp_ex, struct ibv_qp_init_attr_ex *)
MAKES_INLINE(struct ibv_td *, alloc_td, struct ibv_td_init_attr *)
MAKES_INLINE(struct ibv_pd *, alloc_parent_domain, struct ibv_parent_domain_init_attr *)

static int dealloc_td(struct ibv_td *td)
{
    return released(provider.dealloc_td(td), td);
}

static int advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
                     struct ibv_sge *list, uint32_t count)
{
    return inject_strikes("ibv_advise_mr", ENOMEM, CALLER)
               ? ENOMEM
               : provider.advise_mr(pd, advice, flags, list, count);
}

static int query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attributes,
                      size_t size)
{
    return inject_strikes("ibv_query_port", ENOMEM, CALLER)
               ? ENOMEM
               : provider.query_port(context, port, attributes, size);
}

static int query_device_ex(struct ibv_context *context, const struct ibv_query_device_ex_input *input,
                           struct ibv_device_attr_ex *attributes, size_t size)
{
    return inject_strikes("ibv_query_device_ex", ENOMEM, CALLER)
               ? ENOMEM
               : provider.query_device_ex(context, input, attributes, size);
}

static struct ibv_context *divert(struct ibv_context *context)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    struct verbs_context *table = context ? verbs_get_ctx(context) : NULL;

    if (!table)
        return context;
    pthread_mutex_lock(&lock);
    if (!provider.sz)
        provider = *table;
    pthread_mutex_unlock(&lock);
    table->create_cq_ex = create_cq_ex;
    table->create_qp_ex = create_qp_ex;
    table->alloc_td = alloc_td;
    table->dealloc_td = dealloc_td;
    table->alloc_parent_domain = alloc_parent_domain;
    table->advise_mr = advise_mr;
    table->query_port = query_port;
    table->query_device_ex = query_device_ex;
    return context;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker chooses the names. */
WRAP(struct ibv_context *, ibv_open_device, (struct ibv_device * device))
{
    if (inject_strikes("ibv_open_device", EMFILE, CALLER))
        return NULL;
    return ledger_enter(HELD_OBJECTS, divert(__real_ibv_open_device(device)), "ibv_open_device", CALLER);
}

WRAP(struct ibv_context *, mlx5dv_open_device,
     (struct ibv_device * device, struct mlx5dv_context_attr *attributes))
{
    if (inject_strikes("mlx5dv_open_device", EMFILE, CALLER))
        return NULL;
    return ledger_enter(HELD_OBJECTS, divert(__real_mlx5dv_open_device(device, attributes)),
                        "mlx5dv_open_device", CALLER);
}

MAKES(struct ibv_device **, ibv_get_device_list, HELD_OBJECTS, EMFILE, (int *count), (count))
MAKES(struct ibv_pd *, ibv_alloc_pd, HELD_OBJECTS, ENOMEM, (struct ibv_context * context), (context))
MAKES(struct ibv_comp_channel *, ibv_create_comp_channel, HELD_OBJECTS, EMFILE,
      (struct ibv_context * context), (context))
MAKES(struct ibv_cq *, ibv_create_cq, HELD_OBJECTS, ENOMEM,
      (struct ibv_context * context, int entries, void *owner, struct ibv_comp_channel *events, int vector),
      (context, entries, owner, events, vector))
MAKES(struct ibv_qp *, ibv_create_qp, HELD_OBJECTS, ENOMEM,
      (struct ibv_pd * pd, struct ibv_qp_init_attr *attributes), (pd, attributes))
MAKES(struct ibv_qp *, mlx5dv_create_qp, HELD_OBJECTS, ENOMEM,
      (struct ibv_context * context, struct ibv_qp_init_attr_ex *attributes, struct mlx5dv_qp_init_attr *own),
      (context, attributes, own))
MAKES(struct ibv_qp *, efadv_create_qp_ex, HELD_OBJECTS, ENOMEM,
      (struct ibv_context * context, struct ibv_qp_init_attr_ex *attributes, struct efadv_qp_init_attr *own,
       uint32_t size),
      (context, attributes, own, size))
MAKES(struct ibv_srq *, ibv_create_srq, HELD_OBJECTS, ENOMEM,
      (struct ibv_pd * pd, struct ibv_srq_init_attr *attributes), (pd, attributes))
MAKES(struct ibv_ah *, ibv_create_ah, HELD_OBJECTS, ENOMEM,
      (struct ibv_pd * pd, struct ibv_ah_attr *attributes), (pd, attributes))
MAKES(struct ibv_mr *, ibv_reg_mr, HELD_OBJECTS, ENOMEM,
      (struct ibv_pd * pd, void *address, size_t length, int access), (pd, address, length, access))
MAKES(struct ibv_mr *, ibv_reg_mr_iova2, HELD_OBJECTS, ENOMEM,
      (struct ibv_pd * pd, void *address, size_t length, uint64_t iova, unsigned access),
      (pd, address, length, iova, access))
MAKES(struct ibv_mr *, ibv_reg_dmabuf_mr, HELD_OBJECTS, ENOMEM,
      (struct ibv_pd * pd, uint64_t offset, size_t length, uint64_t iova, int fd, int access),
      (pd, offset, length, iova, fd, access))

FAILS(int, ibv_modify_qp, ENOMEM, ENOMEM, (struct ibv_qp * qp, struct ibv_qp_attr *attributes, int mask),
      (qp, attributes, mask))
FAILS(int, ibv_query_device, ENOMEM, ENOMEM,
      (struct ibv_context * context, struct ibv_device_attr *attributes), (context, attributes))
FAILS(int, efadv_query_device, ENOMEM, ENOMEM,
      (struct ibv_context * context, struct efadv_device_attr *attributes, uint32_t size),
      (context, attributes, size))
FAILS(int, ibv_query_pkey, EMFILE, -1, (struct ibv_context * context, uint8_t port, int index, __be16 *key),
      (context, port, index, key))
FAILS(int, _ibv_query_gid_ex, ENOMEM, ENOMEM,
      (struct ibv_context * context, uint32_t port, uint32_t index, struct ibv_gid_entry *entry,
       uint32_t flags, size_t size),
      (context, port, index, entry, flags, size))
FAILS(ssize_t, _ibv_query_gid_table, ENOMEM, -ENOMEM,
      (struct ibv_context * context, struct ibv_gid_entry *entries, size_t capacity, uint32_t flags,
       size_t size),
      (context, entries, capacity, flags, size))
MAKES(struct mlx5dv_devx_obj *, mlx5dv_devx_obj_create, HELD_OBJECTS, ENOMEM,
      (struct ibv_context * context, const void *in, size_t in_length, void *out, size_t out_length),
      (context, in, in_length, out, out_length))
FAILS(int, mlx5dv_init_obj, ENOMEM, ENOMEM, (struct mlx5dv_obj * objects, uint64_t kinds), (objects, kinds))
FAILS(int, mlx5dv_devx_general_cmd, ENOMEM, ENOMEM,
      (struct ibv_context * context, const void *in, size_t in_length, void *out, size_t out_length),
      (context, in, in_length, out, out_length))

RELEASES(struct ibv_context *, ibv_close_device)
RELEASES(struct ibv_pd *, ibv_dealloc_pd)
RELEASES(struct ibv_comp_channel *, ibv_destroy_comp_channel)
RELEASES(struct ibv_cq *, ibv_destroy_cq)
RELEASES(struct ibv_qp *, ibv_destroy_qp)
RELEASES(struct ibv_srq *, ibv_destroy_srq)
RELEASES(struct ibv_ah *, ibv_destroy_ah)
RELEASES(struct ibv_mr *, ibv_dereg_mr)
RELEASES(struct mlx5dv_devx_obj *, mlx5dv_devx_obj_destroy)

WRAP(void, ibv_free_device_list, (struct ibv_device * *list))
{
    ledger_strike(list);
    __real_ibv_free_device_list(list);
}

MAKES(struct rdma_event_channel *, rdma_create_event_channel, HELD_OBJECTS, EMFILE, (void), ())
FAILS(int, rdma_bind_addr, ENOMEM, -1, (struct rdma_cm_id * id, struct sockaddr *address), (id, address))
FAILS(int, rdma_join_multicast, ENOMEM, -1, (struct rdma_cm_id * id, struct sockaddr *group, void *context),
      (id, group, context))
FAILS(int, ibv_attach_mcast, ENOMEM, ENOMEM, (struct ibv_qp * qp, const union ibv_gid *gid, uint16_t lid),
      (qp, gid, lid))
FAILS(int, rdma_listen, ENOMEM, -1, (struct rdma_cm_id * id, int backlog), (id, backlog))
FAILS(int, rdma_resolve_addr, ENOMEM, -1,
      (struct rdma_cm_id * id, struct sockaddr *from, struct sockaddr *to, int timeout_ms),
      (id, from, to, timeout_ms))
FAILS(int, rdma_resolve_route, ENOMEM, -1, (struct rdma_cm_id * id, int timeout_ms), (id, timeout_ms))
FAILS(int, rdma_connect, ENOMEM, -1, (struct rdma_cm_id * id, struct rdma_conn_param *terms), (id, terms))
FAILS(int, rdma_accept, ENOMEM, -1, (struct rdma_cm_id * id, struct rdma_conn_param *terms), (id, terms))
FAILS(int, rdma_establish, ENOMEM, -1, (struct rdma_cm_id * id), (id))
FAILS(int, rdma_init_qp_attr, ENOMEM, -1, (struct rdma_cm_id * id, struct ibv_qp_attr *attributes, int *mask),
      (id, attributes, mask))
RELEASES(struct rdma_cm_id *, rdma_destroy_id)

WRAP(int, rdma_create_id,
     (struct rdma_event_channel * events, struct rdma_cm_id **id, void *owner, enum rdma_port_space space))
{
    if (inject_strikes("rdma_create_id", ENOMEM, CALLER) ||
        __real_rdma_create_id(events, id, owner, space) != 0)
        return -1;
    ledger_enter(HELD_OBJECTS, *id, "rdma_create_id", CALLER);
    return 0;
}

/* A request comes with a new identifier. */
WRAP(int, rdma_get_cm_event, (struct rdma_event_channel * events, struct rdma_cm_event **event))
{
    const int result = __real_rdma_get_cm_event(events, event);

    if (result == 0 && (*event)->event == RDMA_CM_EVENT_CONNECT_REQUEST)
        ledger_enter(HELD_OBJECTS, (*event)->id, "rdma_get_cm_event", CALLER);
    return result;
}

WRAP(void, rdma_destroy_event_channel, (struct rdma_event_channel * events))
{
    ledger_strike(events);
    __real_rdma_destroy_event_channel(events);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
