/* Finds the hosts of `yoke launch` or `yoke doctor`, and builds the command that reaches each: ssh,
 * srun inside a Slurm allocation, or a local shell for `localhost`. */
#pragma once

#include "cli/flags.h"
#include "cli/launch/transfer/install_bundle.h"
#include "cli/process/argv.h"
#include "job/file/hosts_file.h"

typedef struct {
    uint16_t first, last;
} yk_ports;

typedef struct {
    yk_hosts hosts;
    bool is_slurm;
    int slurm_gpus[YK_MAX_HOSTS]; /* For each host, as slurm.h counts them. */
    const char *ssh_config;       /* Or NULL. */
    yk_ports ports;
    yk_install_bundle bundle;
} yk_remote_shell;

/* Without --hosts, the hosts are the Slurm allocation's nodes, or else this host if
 * `may_be_alone`. */
yk_status yk_remote_shell_open(const yk_arguments *arguments, bool may_be_alone,
                               yk_remote_shell **out, yk_error *err);
void yk_remote_shell_destroy(yk_remote_shell *shell);

/* Adds the command that starts the agent of one of the shell's hosts. */
void yk_remote_shell_command(const yk_remote_shell *shell, const yk_host *host, yk_argv *out);

/* Explains why that command exited before the agent started, given its last line of output. ssh
 * exits with 255 for every failure, so its text is the only guide to the remedy. */
yk_status yk_remote_shell_explain(const yk_remote_shell *shell, const yk_host *host,
                                  const char *last_line, yk_error *err);

/* Strips the user and the port from "user@host:port". */
yk_short_string yk_bare_name(const char *name);
