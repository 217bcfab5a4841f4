/*
 * Learns the ranks' addresses, from a host list or through an all-gather, on the calling thread.
 *
 * A rank that may use shm also listens on a shm name made from its address, which only its own host can
 * reach.
 */
#include "runtime/group/address_book.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/control/state.h"
#include "runtime/group/digest.h"
#include "runtime/group/formats.h"
#include "verbs/base/error.h"
#include "verbs/os/random.h"

#define SEPARATORS ", \t\r\n"

/* shm:// is an abstract socket for one user: one running kernel, and one network namespace. */
static int identify_host(uint64_t *host)
{
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
    struct stat network;
    char boot[64];

    if (!file && error_is_shortage(errno))
        return refuse_errno("cannot tell which host this is");

    const bool is_known =
        file && fgets(boot, sizeof boot, file) && stat("/proc/thread-self/ns/net", &network) == 0;

    if (file)
        fclose(file);
    if (is_known)
        *host = digest_number(digest_number(digest_text(DIGEST_START, boot), network.st_ino), geteuid());
    return 0;
}

static bool is_shm(const char *address)
{
    return strncmp(address, "shm://", strlen("shm://")) == 0;
}

static bool is_reached_by_network(const struct address_book *book, const char *address)
{
    return !is_shm(address) && (book->has_nic || domains_find_by_scheme(book->domains, address));
}

bool address_book_look_up(const struct address_book *book, uint32_t rank, enum way way,
                          char address[ADDRESS_TEXT_MAX])
{
    const char *listed = book->addresses[rank];

    memcpy(address, listed, ADDRESS_TEXT_MAX);
    if (is_shm(listed))
        return way == WAY_SHM;
    if (way == WAY_NIC)
        return is_reached_by_network(book, listed);
    snprintf(address, ADDRESS_TEXT_MAX, "shm://group-%016" PRIx64, digest_text(DIGEST_START, listed));
    return book->prefers_shm;
}

static int listen_as(struct address_book *book, struct peal_runtime *runtime, uint32_t rank, enum way way)
{
    char address[ADDRESS_TEXT_MAX];

    if (!address_book_look_up(book, rank, way, address))
        return 0;

    const int result = peal_listen(runtime, address,
                                   PEAL_CHANNEL_OPTIONS(.timeout_ns = book->timeout_ns,
                                                        .transport = {.resume_timeout_ns = -1, .rails = 1}),
                                   &book->listeners[way]);
    return result < 0 ? refuse(-result, "rank %u cannot take its address, %s: %s", rank,
                               book->addresses[rank], peal_error())
                      : 0;
}

static int read_address(const struct address_book *book, char address[ADDRESS_TEXT_MAX], const char *text,
                        size_t length, struct address *parsed)
{
    const char *scheme = memmem(text, length, "://", strlen("://")) ? "" : book->scheme;

    if (strlen(scheme) + length >= ADDRESS_TEXT_MAX)
        return refuse(EINVAL, "\"%.40s...\" is too long for an address", text);
    snprintf(address, ADDRESS_TEXT_MAX, "%s%.*s", scheme, (int)length, text);
    return address_parse(parsed, address);
}

static size_t count_hosts(const char *hosts)
{
    size_t count = 0;

    for (; *(hosts += strspn(hosts, SEPARATORS)); hosts += strcspn(hosts, SEPARATORS))
        count++;
    return count;
}

static int read_hosts(struct address_book *book, const char *hosts)
{
    for (uint32_t rank = 0; rank < book->ranks; rank++) {
        struct address parsed;

        hosts += strspn(hosts, SEPARATORS);
        const size_t length = strcspn(hosts, SEPARATORS);
        const int result = read_address(book, book->addresses[rank], hosts, length, &parsed);
        if (result < 0)
            return refuse(-result, "hosts is wrong for rank %u: %s", rank, peal_error());
        if (!is_shm(book->addresses[rank]) && parsed.port == 0)
            return refuse(EINVAL, "hosts gives rank %u the port 0, where no other rank could find it", rank);
        book->key = digest_text(book->key, book->addresses[rank]);
        hosts += length;
    }
    return 0;
}

static int open_from_hosts(struct address_book *book, struct peal_runtime *runtime,
                           const struct peal_group_options *options)
{
    const char *own = book->addresses[options->rank];
    int result = read_hosts(book, options->hosts);

    for (uint32_t rank = 0; result == 0 && rank < book->ranks; rank++)
        if (rank != options->rank && strcmp(book->addresses[rank], own) == 0)
            return refuse(EINVAL, "hosts gives %s to both rank %u and rank %u", own, options->rank, rank);
    /* shm comes first, so that a neighbour who is sent there from the NIC's listener finds it. */
    for (enum way way = WAY_SHM; result == 0 && way < WAYS; way++)
        result = listen_as(book, runtime, options->rank, way);
    return result;
}

static int listen_anywhere(struct address_book *book, struct peal_runtime *runtime,
                           const struct peal_group_options *options)
{
    char *own = book->addresses[options->rank];
    char host[HOST_NAME_MAX + 1] = "";
    struct address parsed;
    int result = 0;

    if (options->address)
        result = read_address(book, own, options->address, strlen(options->address), &parsed);
    else if (book->has_nic && gethostname(host, sizeof host - 1) == 0)
        snprintf(own, ADDRESS_TEXT_MAX, "%s%s:0", book->scheme, host);
    if (result < 0 || (*own && (result = listen_as(book, runtime, options->rank, WAY_NIC)) < 0))
        return result;
    if (book->listeners[WAY_NIC])
        snprintf(own, ADDRESS_TEXT_MAX, "%s", peal_listener_address(book->listeners[WAY_NIC]));
    else if (!is_shm(own))
        snprintf(own, ADDRESS_TEXT_MAX, "shm://group-%016" PRIx64, random_u64());
    return listen_as(book, runtime, options->rank, WAY_SHM);
}

static int read_card(struct address_book *book, const struct card_bytes *encoded, uint32_t rank)
{
    struct card card;

    if (!card_decode(book->wire, &card, encoded))
        return refuse(EBADMSG, "what the all-gather gave for rank %u is not from this version of peal", rank);
    if (card.rank != rank || card.ranks != book->ranks)
        return refuse(EINVAL, "the all-gather has rank %u of %u in the place of rank %u of %u", card.rank,
                      card.ranks, rank, book->ranks);
    if (!*card.address)
        return refuse(ECONNREFUSED, "rank %u cannot listen; its own error says why", rank);
    if (card.host && book->host && card.host != book->host && !is_reached_by_network(book, card.address))
        return refuse(ENODEV, "rank %u is on another host, and %s has no NIC to use", rank,
                      book->has_nic ? "it" : "this rank");
    memcpy(book->addresses[rank], card.address, ADDRESS_TEXT_MAX);
    book->key = digest_number(book->key, card.nonce);
    return 0;
}

static int exchange_cards(struct address_book *book, const struct peal_group_options *options,
                          const struct card *own)
{
    struct card_bytes *cards = calloc(book->ranks, sizeof *cards);
    struct card_bytes encoded;

    if (!cards)
        return refuse(ENOMEM, "no memory for the addresses of %u ranks", book->ranks);
    card_encode(book->wire, *own, &encoded);
    error_set("it gave no reason");

    int result = options->allgather(&encoded, cards, sizeof encoded, options->timeout_ns, options->context);
    if (result != 0)
        result = refuse(result < 0 ? -result : EIO, "the all-gather that starts the group returned %d: %s",
                        result, peal_error());
    for (uint32_t rank = 0; result == 0 && rank < book->ranks; rank++)
        result = read_card(book, &cards[rank], rank);
    free(cards);
    return result;
}

static int open_from_allgather(struct address_book *book, struct peal_runtime *runtime,
                               const struct peal_group_options *options)
{
    struct card own = {options->rank, book->ranks, random_u64(), .host = book->host};
    const int result = listen_anywhere(book, runtime, options);
    char reason[512];

    if (result == 0) {
        snprintf(own.address, sizeof own.address, "%s", book->addresses[options->rank]);
        return exchange_cards(book, options, &own);
    }
    /* The others are waiting in their all-gather, perhaps for ever. */
    snprintf(reason, sizeof reason, "%s", peal_error());
    (void)exchange_cards(book, options, &own);
    return refuse(-result, "%s", reason);
}

static int count_ranks(const struct peal_group_options *options, uint32_t *counted)
{
    const size_t ranks = options->hosts ? count_hosts(options->hosts) : options->ranks;

    if (!options->hosts == !options->allgather)
        return refuse(EINVAL, "a group starts from hosts or from allgather: give exactly one");
    if (options->hosts && options->address)
        return refuse(EINVAL, "address goes with allgather; with hosts, a rank listens at its own entry");
    if (options->ranks != 0 && options->ranks != ranks)
        return refuse(EINVAL, "ranks is %u, and hosts names %zu", options->ranks, ranks);
    if (ranks < 1 || ranks > PEAL_RANKS_MAX)
        return refuse(EINVAL, "a group has 1 to %d ranks, not %zu", PEAL_RANKS_MAX, ranks);
    if (options->rank >= ranks)
        return refuse(EINVAL, "rank is %u, and the group's last is %zu", options->rank, ranks - 1);
    *counted = (uint32_t)ranks;
    return 0;
}

int address_book_open(struct address_book *book, struct peal_runtime *runtime,
                      const struct peal_group_options *options, struct wire *wire)
{
    const struct provider *usual = runtime_default_domain(runtime)->provider;

    *book = (struct address_book){.key = digest_text(DIGEST_START, options->name ? options->name : ""),
                                  .timeout_ns = options->timeout_ns,
                                  .wire = wire,
                                  .domains = &runtime->set.domains,
                                  .scheme = usual->scheme && !usual->is_local ? usual->scheme : "rdma://",
                                  .has_nic = !usual->is_local,
                                  .prefers_shm =
                                      usual->is_local || runtime->config.provider == PEAL_PROVIDER_AUTO};

    int result = book->prefers_shm ? identify_host(&book->host) : 0;
    if (result < 0 || (result = count_ranks(options, &book->ranks)) < 0)
        return result;
    if (!(book->addresses = calloc(book->ranks, sizeof *book->addresses)))
        return refuse(ENOMEM, "no memory for the addresses of %u ranks", book->ranks);
    return options->hosts ? open_from_hosts(book, runtime, options)
                          : open_from_allgather(book, runtime, options);
}

void address_book_stop_listening(struct address_book *book)
{
    for (enum way way = WAY_SHM; way < WAYS; way++) {
        peal_listener_close(book->listeners[way]);
        book->listeners[way] = NULL;
    }
}

void address_book_close(struct address_book *book)
{
    address_book_stop_listening(book);
    free(book->addresses);
}
