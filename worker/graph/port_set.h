/* A port set holds the ports of one pass, on the device and in pinned memory. A program's ports lie
 * one after another in both, so its inputs go up in one copy and its outputs come down in one. */
#pragma once

#include "worker/graph/program.h"

typedef struct {
    yk_backend *backend;
    yk_span memory[2]; /* By yk_place. */
    bool is_fed;       /* The caller uploads the samples, so their port has no pinned memory. */
    yk_event *done;    /* Follows the set's last copy in either direction. */

    const yk_program *program; /* That of the staged pass. */
    bool is_sent;
    bool is_busy; /* A copy has been enqueued since the last wait. */
} yk_port_set;

/* The memory that a set needs in `place`, for ports of up to these sizes. */
size_t yk_port_set_bytes(const size_t port_bytes[YK_PORT_COUNT], bool is_fed, yk_place place);

/* Where a program's port lies in this set. The span is zeroed if the port is not in `place`. */
yk_span yk_port_set_port(const yk_port_set *set, const yk_program *program, yk_port port,
                         yk_place place);

/* Uploads the staged pass's inputs, unless they have been sent. */
yk_status yk_port_set_send(yk_port_set *set, yk_error *err);
/* Downloads the staged pass's outputs. YK_DOWNLOAD must already wait for all the pass's kernels. */
yk_status yk_port_set_receive(yk_port_set *set, yk_error *err);
/* Blocks until no queued copy uses the set. */
yk_status yk_port_set_wait(yk_port_set *set, yk_error *err);
