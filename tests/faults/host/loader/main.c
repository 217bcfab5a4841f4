/*
 * A host that is not linked with peal: it loads and unloads the library, and its threads outlive each load.
 */
#include <dirent.h>
#include <dlfcn.h>
#include <peal.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* tests/support/check.h would link the library in. */
#define REQUIRE(condition) ((condition) ? (void)0 : fail(__LINE__, #condition))
#define CALL(function, ...) ((__typeof__(function) *)find(#function))(__VA_ARGS__)

enum {
    LOADS = 20,
};

static void *library;
static pthread_barrier_t used;
static pthread_barrier_t all_unloaded;

static void fail(int line, const char *condition)
{
    fprintf(stderr, "%s:%d: %s is false\n", __FILE__, line, condition);
    _exit(1);
}

static void *find(const char *name)
{
    void *symbol = dlsym(library, name);

    REQUIRE(symbol != NULL);
    return symbol;
}

static void talk_to_itself(struct peal_runtime *runtime)
{
    struct peal_completion completion = {0};
    struct peal_channel channel;
    struct peal_queue *queue;
    char address[64];

    snprintf(address, sizeof address, "shm://peal-loader-%d", (int)getpid());
    REQUIRE(CALL(peal_queue_open, runtime, NULL, &queue) == 0);
    REQUIRE(CALL(peal_listen, runtime, address, PEAL_CHANNEL_OPTIONS(.queue = queue), NULL) == 0);
    REQUIRE(CALL(peal_connect, runtime, address, NULL, &channel) == 0);
    REQUIRE(CALL(peal_send_copy, queue, channel, "hello", 5, 0, PEAL_QUIET) > 0);
    while (completion.kind != PEAL_MESSAGE)
        REQUIRE(CALL(peal_reap, queue, &completion, 1, 20 * PEAL_SECOND) == 1);
    REQUIRE(completion.length == 5 && memcmp(completion.data, "hello", 5) == 0);
    REQUIRE(CALL(peal_disconnect, runtime, (struct peal_channel){0}, 0) < 0 &&
            *((__typeof__(peal_error) *)find("peal_error"))());
}

/* It steps a direct poller and has an error, so it gains all that a thread can from the library. */
static void *use_and_outlive(void *argument)
{
    struct peal_runtime *runtime;

    REQUIRE(CALL(peal_open,
                 PEAL_CONFIG(.provider = PEAL_PROVIDER_SHM, .ring_pollers = argument != NULL,
                             .direct_pollers = 1),
                 &runtime) == 0);
    talk_to_itself(runtime);
    CALL(peal_close, runtime);
    pthread_barrier_wait(&used);
    pthread_barrier_wait(&all_unloaded);
    return NULL;
}

static int count_descriptors(void)
{
    DIR *folder = opendir("/proc/self/fd");
    int count = 0;

    REQUIRE(folder != NULL);
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

int main(int argc, char **argv)
{
    const int descriptors = count_descriptors();
    pthread_t threads[LOADS];

    REQUIRE(argc == 2 && dlopen(argv[1], RTLD_NOW | RTLD_NOLOAD) == NULL);
    pthread_barrier_init(&used, NULL, 2);
    pthread_barrier_init(&all_unloaded, NULL, LOADS + 1);
    for (int i = 0; i < LOADS; i++) {
        REQUIRE((library = dlopen(argv[1], i % 4 < 2 ? RTLD_NOW : RTLD_LAZY | RTLD_GLOBAL)) != NULL);
        REQUIRE(pthread_create(&threads[i], NULL, use_and_outlive, i % 2 ? &threads[i] : NULL) == 0);
        pthread_barrier_wait(&used);
        REQUIRE(dlclose(library) == 0);
        REQUIRE(count_descriptors() == descriptors);
    }
    /* Their destructors run now, and must still be mapped. */
    pthread_barrier_wait(&all_unloaded);
    for (int i = 0; i < LOADS; i++)
        REQUIRE(pthread_join(threads[i], NULL) == 0);
    printf("ok: %d threads outlive as many loads\n", LOADS);
    return 0;
}
