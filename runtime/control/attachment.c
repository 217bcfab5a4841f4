/* Keeps a runtime's attachments. Any thread may add or remove one. */
#include "runtime/control/attachment.h"

#include "runtime/control/state.h"

void runtime_attach(struct peal_runtime *runtime, struct attachment *attachment)
{
    runtime_lock(runtime);
    list_append(&runtime->attachments, &attachment->node);
    runtime_unlock(runtime);
}

void runtime_detach(struct peal_runtime *runtime, struct attachment *attachment)
{
    runtime_lock(runtime);
    list_remove(&attachment->node);
    runtime_unlock(runtime);
}

void attachments_close_all(struct peal_runtime *runtime)
{
    while (!list_is_empty(&runtime->attachments)) {
        struct attachment *newest = container_of(runtime->attachments.previous, struct attachment, node);
        newest->close(newest);
    }
}
