/* Reserves a server's ports, and tests reachability and bandwidth over plain TCP before a job
 * starts. */
#pragma once

#include "cli/launch/remote_shell.h"

enum { YK_CONNECT_TIMEOUT_MS = 2500, YK_MEASURE_MS = 400 };

/* Consecutive ports, held until the server that will use them starts. Starts zeroed. */
typedef struct {
    int fds[1 + YK_MAX_LANES];
    size_t count;
    uint16_t first;
    /* These keep other launches from the ports while no server listens there: before it has
     * started, and while it restarts. */
    int claim_fds[1 + YK_MAX_LANES];
    size_t claim_count;
} yk_reserved_ports;

/* Listens on the first `count` consecutive free ports, so that other hosts can test them. */
yk_status yk_reserved_ports_take(yk_reserved_ports *reserved, const char *host, yk_ports range,
                                 size_t count, yk_error *err);
/* Stops listening on all but the first `kept_count` ports. `first` and the claims stay. */
void yk_reserved_ports_release(yk_reserved_ports *reserved, size_t kept_count);
void yk_reserved_ports_clear(yk_reserved_ports *reserved); /* Gives up the claims too. */

/* Serves one pending yk_port_check_measure from another host, if there is one. */
void yk_reserved_ports_serve(const yk_reserved_ports *reserved);

/* Connects to up to YK_MAX_SERVERS "HOST:PORT" addresses in parallel. Each result is 0 or an
 * errno. */
void yk_port_check_connect(const char *const *addresses, size_t count, int *results);

/* Measures one connection to or from a reserved port, in bits per second. Returns 0 on failure. */
double yk_port_check_measure(const char *address, bool sends);

/* Turns the errno of a failed connection into a cause and a remedy. */
void yk_port_check_explain(int result, const char *from, const char *to, const char *address,
                           yk_ports range, yk_error *out);
