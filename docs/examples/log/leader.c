/*
 * A leader: appends each line of its input to three replicas, and reports it when two have stored it.
 *
 * It first reads the logs of a majority, which by then have shut out every older leader, and adopts the most
 * recent. A replica that joins, or comes back, is read too and then sent what it lacks.
 */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "../common.h"
#include "log.h"

enum {
    REPLICAS = 3,
    MAJORITY = 2,
    WINDOW = 32, /* Entries sent to a replica and not yet stored. */
    REDIAL_MS = 100,
};

enum state {
    DOWN,
    DIALING,
    READING,
    READ,
    FOLLOWING
};

/* The tag of its events and operations is its index. */
static struct replica {
    const char *address;
    enum state state;
    struct peal_channel channel;
    struct peal_remote remote;
    uint32_t sent;
    uint32_t stored;
} replicas[REPLICAS];

/* All that the NIC touches, as one region. */
static struct {
    struct log log;
    struct log copies[REPLICAS];
    char input[LOG_ENTRIES * (TEXT_BYTES + 1) + 1];
} memory;
static struct peal_region region;

static struct peal_runtime *runtime;
static struct peal_queue *queue;
static struct claim claim;

static bool leading;
static const char *texts[LOG_ENTRIES]; /* A new entry's text stays in `input`: it is never copied. */
static uint32_t length;
static uint32_t reported; /* Entries that were adopted, or have been reported as committed. */

static struct peal_slice slice_at(const void *start, size_t bytes)
{
    return peal_slice_of(region, (uint64_t)((const char *)start - (const char *)&memory), bytes);
}

static void dial(uint64_t r)
{
    if (peal_connect_async(runtime, replicas[r].address,
                           PEAL_CHANNEL_OPTIONS(.queue = queue, .tag = r, .private_data = &claim,
                                                .private_length = sizeof claim),
                           &replicas[r].channel) == 0)
        replicas[r].state = DIALING;
}

/* Anything amiss leads to PEAL_CLOSED, and so to another attempt. */
static void on_message(struct replica *replica, const struct peal_completion *message)
{
    if (replica->state == DIALING &&
        peal_import(runtime, replica->channel, message->data, message->length, &replica->remote) == 0 &&
        peal_read(queue, replica->remote, 0, slice_at(&memory.copies[message->tag], sizeof(struct log)),
                  message->tag, 0) > 0) {
        replica->state = READING;
    } else if (replica->state == FOLLOWING && message->length == sizeof replica->stored) {
        memcpy(&replica->stored, message->data, sizeof replica->stored);
    } else {
        peal_disconnect(runtime, replica->channel, 0);
    }
    check(peal_release(queue, message));
}

/* If our access was revoked, a write has failed with -EACCES, and the next attempt to connect is rejected. */
static void on_closed(struct replica *replica, int status)
{
    struct claim newer;

    if (peal_private_data(runtime, replica->channel, &newer, sizeof newer) == sizeof newer) {
        warnx("deposed: %s follows another leader, of term %u", replica->address, newer.term);
        peal_close(runtime);
        exit(3);
    }
    if (replica->state == FOLLOWING)
        printf("lost %s: %s\n", replica->address, peal_status_text(status));
    *replica = (struct replica){.address = replica->address, .state = DOWN};
}

/* The most recent log ends in the highest term, and is then the longest. It has every committed entry. */
static void take_over(void)
{
    const struct log *best = NULL;
    uint64_t best_rank = 0;
    int votes = 0;

    for (int r = 0; r < REPLICAS; r++) {
        if (replicas[r].state != READ)
            continue;
        const uint32_t count = length_of(&memory.copies[r]);
        const uint64_t term = count ? memory.copies[r].entries[count - 1].header.term : 0;
        if (votes++ == 0 || (term << 32 | count) > best_rank) {
            best = &memory.copies[r];
            best_rank = term << 32 | count;
        }
    }
    if (votes < MAJORITY)
        return;
    memory.log = *best;
    length = reported = length_of(best);
    for (uint32_t i = 0; i < length; i++)
        texts[i] = memory.log.entries[i].text;
    leading = true;
    printf("leading term %u with %u entries\n", claim.term, length);
}

static void find_what_it_lacks(struct replica *replica, const struct log *copy)
{
    while (replica->stored < length && is_sound(copy, replica->stored) &&
           copy->entries[replica->stored].header.checksum ==
               memory.log.entries[replica->stored].header.checksum)
        replica->stored++;
    replica->sent = replica->stored;
    replica->state = FOLLOWING;
    printf("%s follows, with %u of %u entries\n", replica->address, replica->stored, length);
}

/* One write gathers an entry's header and text, and notifies the replica. */
static void replicate(struct replica *replica)
{
    for (; replica->sent < length && replica->sent < replica->stored + WINDOW; replica->sent++) {
        const uint32_t index = replica->sent;
        const struct header *header = &memory.log.entries[index].header;
        const struct peal_slice slices[] = {slice_at(header, sizeof *header),
                                            slice_at(texts[index], header->length)};
        const struct peal_op write = {.kind = PEAL_WRITE,
                                      .flags = PEAL_IMMEDIATE | PEAL_QUIET,
                                      .remote = replica->remote,
                                      .offset = index * sizeof(struct entry),
                                      .slices = slices,
                                      .slice_count = 2,
                                      .immediate = index};

        if (peal_submit(queue, &write, 1, NULL) < 0)
            return;
    }
}

static void report_commits(void)
{
    for (; reported < length; reported++) {
        int copies = 0;

        for (int r = 0; r < REPLICAS; r++)
            copies += replicas[r].stored > reported;
        if (copies < MAJORITY)
            return;
        printf("committed %u: %.*s\n", reported + 1, (int)memory.log.entries[reported].header.length,
               texts[reported]);
    }
}

/* Appends an entry for each whole line. Returns false at the end of the input. */
static bool read_input(void)
{
    static char *line = memory.input;
    static char *end = memory.input;
    const ssize_t count = read(STDIN_FILENO, end, (size_t)(memory.input + sizeof memory.input - end));

    if (count < 0)
        err(1, "cannot read the input");
    end += count;
    for (char *newline; (newline = memchr(line, '\n', (size_t)(end - line))); line = newline + 1) {
        if (length == LOG_ENTRIES || newline - line > TEXT_BYTES)
            errx(1, "the log takes %d lines of up to %d bytes", LOG_ENTRIES, TEXT_BYTES);
        struct header *header = &memory.log.entries[length].header;
        *header = (struct header){.term = claim.term, .length = (uint32_t)(newline - line)};
        header->checksum = checksum_of(&memory.log, length, line);
        texts[length++] = line;
    }
    if (count == 0 && line != end)
        errx(1, "the input ends inside a line");
    return count > 0;
}

static void make_progress(void)
{
    struct peal_completion event;

    while (check(peal_reap(queue, &event, 1, 0))) {
        if (event.kind == PEAL_MESSAGE)
            on_message(&replicas[event.tag], &event);
        else if (event.kind == PEAL_READ && event.status == 0)
            replicas[event.tag].state = READ;
        else if (event.kind == PEAL_CLOSED)
            on_closed(&replicas[event.tag], event.status);
        /* With a resume_timeout, a lost link needs nothing of us: what was sent meanwhile arrives, once. */
        else if (event.kind == PEAL_INTERRUPTED || event.kind == PEAL_RESUMED)
            printf("%s %s\n", event.kind == PEAL_RESUMED ? "resumed" : "waiting for",
                   replicas[event.tag].address);
    }
    if (!leading)
        take_over();
    for (int r = 0; r < REPLICAS && leading; r++) {
        if (replicas[r].state == READ)
            find_what_it_lacks(&replicas[r], &memory.copies[r]);
        if (replicas[r].state == FOLLOWING)
            replicate(&replicas[r]);
    }
    report_commits();
}

/* All is committed, and no replica that is up lacks any of it. */
static bool is_settled(void)
{
    for (int r = 0; r < REPLICAS; r++)
        if (replicas[r].state != DOWN && replicas[r].stored < length)
            return false;
    return reported == length;
}

int main(int argc, char **argv)
{
    if (argc != 2 + REPLICAS || (claim.term = (uint32_t)strtoul(argv[1], NULL, 10)) == 0)
        errx(2, "usage: leader TERM ADDRESS ADDRESS ADDRESS, with terms from 1");
    if (getrandom(&claim.nonce, sizeof claim.nonce, 0) < 0)
        err(1, "getrandom");
    setlinebuf(stdout);
    runtime = open_runtime(NULL);
    check(peal_queue_open(runtime, NULL, &queue));
    check(peal_register(runtime, &memory, sizeof memory, 0, &region));
    for (uint64_t r = 0; r < REPLICAS; r++) {
        replicas[r].address = argv[2 + r];
        dial(r);
    }

    const int timer = timerfd_create(CLOCK_MONOTONIC, 0);
    const struct timespec period = {.tv_nsec = REDIAL_MS * PEAL_MILLISECOND};
    if (timerfd_settime(timer, 0, &(struct itimerspec){period, period}, NULL) < 0)
        err(1, "timerfd");
    for (bool has_input = true; has_input || !is_settled(); make_progress()) {
        struct pollfd ready[] = {{.fd = leading && has_input ? STDIN_FILENO : -1, .events = POLLIN},
                                 {.fd = timer, .events = POLLIN},
                                 {.fd = (int)check(peal_queue_fd(queue)), .events = POLLIN}};
        uint64_t periods;

        poll(ready, 3, check(peal_queue_arm(queue)) ? 0 : -1);
        if (ready[0].revents)
            has_input = read_input();
        if (ready[1].revents && read(timer, &periods, sizeof periods) > 0)
            for (uint64_t r = 0; r < REPLICAS; r++)
                if (replicas[r].state == DOWN)
                    dial(r);
    }
    peal_close(runtime);
    return 0;
}
