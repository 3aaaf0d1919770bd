/* Runs a job's processes on one host of `yoke launch`. It starts what the launcher asks for and
 * reports each exit; the launcher decides what to restart. The orphans of a process that exits are
 * killed at once. */
#pragma once

#include "cli/launch/transfer/input_cache.h"
#include "cli/process/supervisor.h"

enum { YK_MAX_HOST_SLOTS = 1 + YK_MAX_DEVICES }; /* YK_SERVER_SLOT, and then the workers. */
enum { YK_LEAD_SLOT = YK_MAX_HOST_SLOTS };

/* Starts zeroed. Set the first line of fields before planning. */
typedef struct {
    yk_short_string host, lead_listen, server_listen;
    yk_short_string lead; /* The address of the current lead. */
    const yk_workdir *workdir;
    const yk_input_cache *input_cache;
    yk_argv command_words;  /* The user's command, if any, as this host runs it. */
    yk_arguments arguments; /* The worker's arguments, with that command. */
    yk_user_command user_command;
    size_t workers;
    yk_supervisor supervisor;
} yk_host_processes;

/* Checks the devices and the command, and decides how many workers there are. */
yk_status yk_host_processes_plan(yk_host_processes *processes, const yk_workdir *workdir,
                                 const yk_input_cache *input_cache, yk_error *err);

/* Tells the host's processes where the lead is, whether they are running or start later. */
yk_status yk_host_processes_set_lead(yk_host_processes *processes, const char *address,
                                     yk_error *err);

/* Starts a server or a worker, replacing any process in the slot. */
yk_status yk_host_processes_start(yk_host_processes *processes, size_t slot, yk_start_order order,
                                  yk_error *err);

/* Sends `lead_report TEXT` for what the lead has written, and `exited SLOT STATUS` for each process
 * that has exited. Kills a frozen lead. */
void yk_host_processes_report(yk_host_processes *processes, yk_channel *channel);

/* Stops the processes, the lead first. Keep calling this and the above until it returns true. */
bool yk_host_processes_stop(yk_host_processes *processes);
