/* The hosts that a command is for, and the way to each: ssh, srun inside a Slurm allocation, or
 * neither for `localhost`. */
#pragma once

#include "cli/flags.h"
#include "cli/launch/kit.h"
#include "cli/launch/words.h"
#include "job/hosts.h"

typedef struct {
    uint16_t first, last;
} yk_ports;

typedef struct {
    yk_hosts hosts;
    bool is_slurm;
    const char *ssh_config; /* Or NULL. */
    yk_ports ports;
    yk_kit kit;
} yk_venue;

/* With no --hosts they are the allocation's nodes, or else this host alone if that is allowed. */
yk_status yk_venue_open(const yk_arguments *arguments, bool may_be_alone, yk_venue **out,
                        yk_error *err);
void yk_venue_destroy(yk_venue *venue);

/* The command that starts a host's agent. */
void yk_venue_command(const yk_venue *venue, const yk_host *host, yk_words *out);

/* Why that command ended with no agent, from the last that it said. */
yk_status yk_venue_explain(const yk_venue *venue, const yk_host *host, const char *said,
                           yk_error *err);

/* Without the user and the port that a line may give for ssh. */
yk_phrase yk_bare_name(const char *name);
