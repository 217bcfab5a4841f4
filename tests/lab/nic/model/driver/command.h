/* The commands that libibverbs sends to the kernel, as their handlers see them. */
#pragma once

#include "tests/lab/nic/model/model.h"

#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/mlx5-abi.h>
#include <rdma/mlx5_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>

struct command {
    struct context *context;
    struct ib_uverbs_ioctl_hdr *header;
};

/* Runs on the calling thread with the lock held, and returns 0 or a positive errno. */
typedef int command_handler(const struct command *command);

command_handler command_dispatch;

/* An attribute that is absent reads as zero, and writing it does nothing. */
bool command_has(const struct command *command, uint16_t id);
size_t command_capacity(const struct command *command, uint16_t id);
uint64_t command_number(const struct command *command, uint16_t id);
void *command_object(const struct command *command, uint16_t id, enum object_kind kind);
void command_read(const struct command *command, uint16_t id, void *value, size_t bytes);
void command_write(const struct command *command, uint16_t id, const void *value, size_t bytes);
void command_return_handle(const struct command *command, uint16_t id, uint64_t handle);

#define COMMAND_READ(command, id, value) command_read(command, id, &(value), sizeof(value))
#define COMMAND_WRITE(command, id, value) command_write(command, id, &(value), sizeof(value))

command_handler device_get_context, device_query, device_query_port, device_query_gid, device_query_gid_table;
command_handler event_create_async_queue, event_create_channel;
command_handler pd_create, pd_destroy, mr_create, mr_create_dmabuf, mr_destroy;
command_handler window_create, window_destroy, mkey_create, mkey_destroy;
command_handler paging_prefetch;
command_handler devx_command;
command_handler uar_create, uar_destroy;
command_handler cq_create, cq_destroy;
command_handler srq_create, srq_destroy;
command_handler qp_create, qp_modify, qp_query, qp_destroy;
command_handler ah_create, ah_destroy;

/* What the efa driver has in place of one of the above, or else the same. */
command_handler *efa_handler(command_handler *mlx5s);
