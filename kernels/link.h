/* A direct path between the devices of one process, over which they add up their gradients. */
#pragma once

#include "kernels/backend.h"

enum { YK_MAX_DEVICES = 32 }; /* In one process. */

typedef struct yk_link yk_link;

/* A link's own type starts with this. A rank is an index among the backends that it joins. */
struct yk_link {
    /* Enqueues on the rank's YK_DOWNLOAD stream a sum that replaces the root's `floats`. A rank
     * that `gives` nothing has its floats zeroed first.
     *
     * Every rank must make the same calls in the same order, each from the thread that drives its
     * backend. A failure is that backend's too, and the others' streams then wait until `destroy`.
     */
    yk_status (*sum)(yk_link *, size_t rank, yk_span floats, bool gives, size_t root, yk_error *);
    void (*destroy)(yk_link *); /* Before the backends. It cancels whatever is queued. */
    yk_phrase description;      /* "NCCL 2.28.9" */
};

static inline void yk_link_destroy(yk_link *link) {
    if (link != NULL) link->destroy(link);
}
