/* Speaks the greeting with the library's own encoder. */
#include "tests/unit/runtime/connect/greeter.h"

#include <errno.h>
#include <semaphore.h>

#include "runtime/connect/handshake/greeting.h"
#include "tests/support/check.h"

int greeter_say_hello(int client, struct peal_runtime *runtime, struct peal_channel prepared)
{
    uint8_t bytes[PEAL_ENDPOINT_MAX];
    struct endpoint endpoint;
    const size_t length = OK(peal_endpoint(runtime, prepared, bytes, sizeof bytes));

    OK(endpoint_decode(&endpoint, bytes, length));
    OK(greeting_send(client, NULL, WIRE_HELLO, &endpoint, NULL, NULL));
    return client;
}

int greeter_read_answer(int client)
{
    struct frame_reader reader = {0};
    struct private_data data;
    struct endpoint endpoint;
    int result;

    AWAIT((result = greeting_read(client, NULL, &reader, WIRE_WELCOME, &endpoint, &data,
                                  &(struct resume_greeting){0})) != -EAGAIN,
          test_sleep(PEAL_MICROSECOND));
    return result;
}

uint32_t standing_channels(struct peal_runtime *runtime)
{
    runtime_lock(runtime);
    const uint32_t count = runtime->standing;
    runtime_unlock(runtime);
    return count;
}

static sem_t stalled, resumed;

static void stall(struct mailbox_message *message)
{
    (void)message;
    sem_post(&stalled);
    sem_wait(&resumed);
}

void control_stall(struct peal_runtime *runtime)
{
    static struct mailbox_message message = {.run = stall};

    sem_init(&stalled, 0, 0);
    sem_init(&resumed, 0, 0);
    mailbox_post(&runtime->loop.mailbox, &message);
    sem_wait(&stalled);
}

void control_resume(void)
{
    sem_post(&resumed);
}
