/* Something that is built on a runtime's public calls, and that peal_close() must end before all else. */
#pragma once

#include <peal/runtime.h>

#include "ring/base/list.h"

struct attachment {
    struct list node;                             /* under the runtime's lock */
    void (*close)(struct attachment *attachment); /* must call runtime_detach() */
};

void runtime_attach(struct peal_runtime *runtime, struct attachment *attachment);
void runtime_detach(struct peal_runtime *runtime, struct attachment *attachment);
/* Newest first, while the runtime still works. */
void attachments_close_all(struct peal_runtime *runtime);
