/*
 * Groups: processes, numbered by rank, with a channel between every two. Include <peal.h>.
 *
 * A group has one user: one thread at a time. A collective is a call that every member makes, in the same
 * order as the others. It travels on channels and a queue of the group's own. Besides 0 it returns:
 *
 *   -ETIME        the time ran out. The rank has entered, and stays in: the same call again goes on waiting
 *   -ECONNRESET   a member died,
 *   -EHOSTDOWN    or froze for the runtime's `peer_timeout_ns`,
 *   -ESHUTDOWN    or closed the group without taking part. Any other status of PEAL_CLOSED may come too
 *
 * peal_error() and peal_group_culprit() name the rank. Barriers among the others go on working.
 */
#ifndef PEAL_GROUP_H
#define PEAL_GROUP_H

#include <peal/channel.h>

/** The most ranks in a group. Each takes two of its runtime's `max_channels` for each other rank. */
#define PEAL_RANKS_MAX 1024
/** The most bytes that one rank gives to peal_group_allgather(). */
#define PEAL_ALLGATHER_MAX (1 << 20)

struct peal_group;

/**
 * The application's own all-gather, as MPI_Allgather() is: it puts the `length` bytes of each rank into
 * `all`, in order of rank. peal_group_open() calls it once. Returns 0, or a negative errno.
 */
typedef int peal_allgather(const void *mine, void *all, size_t length, int64_t timeout_ns, void *context);

/** Give either `hosts` or `allgather`. Nothing that it points to is used after peal_group_open(). */
struct peal_group_options {
    uint32_t size;
    uint32_t rank;     /**< This process's, from 0. */
    uint32_t ranks;    /**< How many there are. Default: as many as `hosts` names. */
    uint32_t reserved; /**< Zero. */
    /**
     * Where each rank listens, in order of rank, with commas or white space between: HOST:PORT, which means
     * rdma://HOST:PORT, or any address. Every rank must give the same list.
     */
    const char *hosts;
    peal_allgather *allgather;
    void *context; /**< For `allgather`. */
    /** With `allgather`: where this rank listens, as in `hosts`. Default: the host's name, and any port. */
    const char *address;
    const char *name; /**< Ranks that give different names are of different groups. */
    /** For the channel to each rank, whose events have this `tag` plus that rank. No private data. */
    const struct peal_channel_options *channel;
    int64_t timeout_ns; /**< For all the ranks to turn up and connect (60 seconds). */
};

#define PEAL_GROUP_OPTIONS(...) \
    (&(const struct peal_group_options){.size = sizeof(struct peal_group_options), __VA_ARGS__})

/**
 * Joins a group, and returns when every rank is connected to every other. Ranks may start in any order. Those
 * on one host use shm, unless the runtime's provider names another.
 *
 * Returns 0, or a negative errno: -ETIMEDOUT if a rank is missing, -ECONNREFUSED if one turns this rank away,
 * -EACCES if one does not have the same `secret_file`.
 *
 * Threads: any but a handler.
 */
PEAL_API int peal_group_open(struct peal_runtime *runtime, const struct peal_group_options *options,
                             struct peal_group **group);

/**
 * Leaves a group and frees it, without waiting. Operations on its channels get the runtime's
 * `close_timeout_ns` to drain. peal_close() does this too. In a handler it does nothing, and peal_error()
 * says so.
 *
 * Threads: the group's user, and never a handler.
 */
PEAL_API void peal_group_close(struct peal_group *group);

/** This process's rank. Threads: any. */
PEAL_API uint32_t peal_group_rank(const struct peal_group *group);

/** How many ranks the group began with. Threads: any. */
PEAL_API uint32_t peal_group_ranks(const struct peal_group *group);

/** The channel to a rank. Its id is 0 for this process's own, and for no such rank. Threads: any. */
PEAL_API struct peal_channel peal_group_channel(const struct peal_group *group, uint32_t rank);

/**
 * A collective of `count` ranks, in any order and with this one among them; or of all, if `members` is NULL.
 * It returns 0 only when all have entered. Each set of members counts its own barriers, so one that timed
 * out or failed holds up no other set. It says nothing of operations that have not completed.
 *
 * Threads: the group's user, and never a handler.
 */
PEAL_API int peal_group_barrier(struct peal_group *group, const uint32_t *members, size_t count,
                                int64_t timeout_ns);

/**
 * A collective of all ranks, which puts the `length` bytes of each into `all`, in order of rank. Neither
 * buffer is used after it returns. It also returns -EMSGSIZE, on every rank, if their lengths differ; and
 * -EBUSY if one with other bytes has timed out and is not finished.
 *
 * Threads: the group's user, and never a handler.
 */
PEAL_API int peal_group_allgather(struct peal_group *group, const void *mine, void *all, size_t length,
                                  int64_t timeout_ns);

/**
 * An all-gather in which each rank offers a region, or none with an id of 0, and imports those of the others.
 * `remotes` gets one for each rank; its id is 0 for this rank, and for one that offered none. It also fails
 * as peal_export() does, before entering, and as peal_import() does, having imported nothing.
 *
 * Threads: the group's user, and never a handler.
 */
PEAL_API int peal_group_share(struct peal_group *group, struct peal_region region,
                              struct peal_remote *remotes, int64_t timeout_ns);

/**
 * The rank at fault in the last collective, or -ENOENT if none was. After -ETIME it is the one being waited
 * for, which in a barrier may itself be waiting for another.
 *
 * Threads: the group's user, and never a handler.
 */
PEAL_API int peal_group_culprit(const struct peal_group *group);

/**
 * Returns 0 if this rank is still connected to `rank`; or why not, as in PEAL_CLOSED; or -EINVAL.
 *
 * Threads: the group's user, and never a handler.
 */
PEAL_API int peal_group_status(struct peal_group *group, uint32_t rank);

/**
 * Sets this thread's peal_error(), so that a peal_allgather can say why it fails. Returns `status`.
 *
 * Threads: any.
 */
PEAL_API int peal_set_error(int status, const char *text);

#endif
