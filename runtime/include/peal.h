/* peal: a lock-free RDMA polling runtime. This is the one header to include. */
#ifndef PEAL_H
#define PEAL_H

#include <peal/base.h>
#include <peal/channel.h>
#include <peal/completion.h>
#include <peal/config.h>
#include <peal/connect.h>
#include <peal/device.h>
#include <peal/domain.h>
#include <peal/expose.h>
#include <peal/feed.h>
#include <peal/group.h>
#include <peal/memory.h>
#include <peal/runtime.h>
#include <peal/submit.h>
#include <peal/task.h>
#include <peal/transport.h>

#endif
