/* Starts, watches and stops a job's processes on one host, for `yoke train` and for the agent of
 * `yoke launch`. It kills a lead that is frozen, and the orphans of processes that have died.
 *
 * Each process has a numbered slot. The caller refills the slot of a process that has exited when
 * restart_policy.h says so: `yoke train` decides that here, and `yoke launch` on the launcher. */
#pragma once

#include "cli/process/command_lines.h"
#include "cli/process/lead_pipe.h"
#include "cli/process/user_command.h"

/* The slot of the host's first server, which may be the lead. */
enum { YK_SERVER_SLOT = 0 };

/* Starts zeroed. Set the first group of fields before starting a process. */
typedef struct {
    const yk_job *job;
    yk_process_options options;
    const yk_user_command *user_command; /* NULL if the workers are native. */
    size_t lead_slot; /* YK_SERVER_SLOT, unless the lead has no server of its own. */
    bool lead_ignores_ctrl_c;
    int lead_kept_fd; /* A descriptor for the lead to inherit, or 0. */

    yk_child slots[YK_MAX_SERVERS + YK_MAX_WORKERS];
    size_t slot_count; /* One more than the highest slot that has been used. */
    bool has_lead;
    yk_lead_pipe lead_pipe;
    int64_t lead_deadline_ms, member_deadline_ms; /* 0 until yk_supervisor_stop sets them. */
} yk_supervisor;

/* These first kill any process that is still in the slot. `more` holds further arguments for Yoke's
 * own commands, and ends with NULL. `lead` is the lead's address. */
yk_status yk_supervisor_start_lead(yk_supervisor *supervisor, const char *const *more,
                                   yk_error *err);
yk_status yk_supervisor_start_server(yk_supervisor *supervisor, size_t slot, const char *name,
                                     const char *lead, yk_error *err);
yk_status yk_supervisor_start_worker(yk_supervisor *supervisor, size_t slot,
                                     const yk_worker_identity *identity, const char *lead,
                                     const char *const *more, yk_error *err);

/* Waits up to `timeout_ms` for the lead to report, appends what it wrote to `reports`, and kills it
 * if it is frozen. Call several times a second. */
void yk_supervisor_poll_lead(yk_supervisor *supervisor, int timeout_ms, yk_lead_reports *reports);

/* Returns true once for each process that has exited. Its status stays in the slot. */
bool yk_supervisor_reap(yk_supervisor *supervisor, size_t slot);

enum { YK_ORPHAN_SCAN_MS = 2000 }; /* A timeout short enough to use while a job runs. */

/* Kills every child that is not in a slot, such as the data loaders of a worker that has died.
 * Orphans become children of this process only after yk_children_adopt_orphans. */
void yk_supervisor_kill_orphans(const yk_supervisor *supervisor, int64_t timeout_ms);

/* How long the processes may take to exit before they are killed. */
typedef struct {
    int64_t lead_ms;
    bool extends_for_heartbeats; /* `lead_ms` counts from when the lead stops sending them. */
    bool signals_members;        /* Otherwise they get no SIGTERM, because the lead stops them. */
    int64_t member_ms;
    int64_t server_extra_ms; /* Added for a server in YK_SERVER_SLOT, to hand over its shard. */
} yk_stop_policy;

/* Stops the lead first, so that it can save a checkpoint with the other servers, and then the rest.
 * Does not wait: keep calling it, polling the lead and reaping the slots, until it returns true. A
 * process that outlives SIGKILL by YK_KILL_TIMEOUT_MS is left behind. */
bool yk_supervisor_stop(yk_supervisor *supervisor, const yk_stop_policy *policy);
