#include "cli/launch/agent/host_processes.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/launch/transfer/install_bundle.h"

static void prepend(const char *variable, const char *folder) {
    yk_argv value = {0};
    const char *old = getenv(variable);
    if (old != NULL && old[0] != '\0') yk_argv_add(&value, "%s:%s", folder, old);
    setenv(variable, value.count > 0 ? value.at[0] : folder, 1);
}

/* An ssh login activates no Python environment, so the folder of the hosts file's `python` is put
 * first on PATH. */
static yk_status use_python(const char *python, yk_path *out, yk_error *err) {
    YK_COPY_TEXT(out->text, python);
    if (strchr(python, '/') == NULL) return YK_OK;
    YK_TRY(yk_path_resolve(NULL, python, out->text, err));
    yk_path folder = *out;
    *strrchr(folder.text, '/') = '\0';
    prepend("PATH", folder.text);
    return YK_OK;
}

static yk_status plan_user_command(yk_host_processes *processes, const yk_path *python,
                                   yk_error *err) {
    const yk_workdir *p = processes->workdir;
    const char *const *command = p->arguments.command;
    if (chdir(processes->input_cache->project.text) != 0)
        return yk_fail_errno(err, YK_SYSTEM, "", "cannot enter %s",
                             processes->input_cache->project.text);
    if (yk_install_bundle_python_path().text[0] != '\0')
        prepend("PYTHONPATH", yk_install_bundle_python_path().text);
    setenv("PYTHONUNBUFFERED", "1", 0);
    YK_ARGV_APPEND(&processes->command_words,
                   strcmp(command[0], p->config.at[YK_CONFIG_PYTHON]) == 0 ? python->text
                                                                           : command[0]);
    yk_argv_extend(&processes->command_words, command + 1);
    processes->arguments = p->arguments;
    processes->arguments.command = processes->command_words.at;
    yk_job job = p->job;
    job.cluster.min_workers = 1; /* The job's value counts the workers of all hosts. */
    const yk_status status =
        yk_user_command_plan(&processes->arguments, &job, &processes->user_command, err);
    if (status != YK_OK && processes->user_command.program.text[0] != '\0' &&
        access(processes->user_command.program.text, X_OK) != 0)
        yk_error_set_remedy(err,
                            "name it by its whole path, or give the host's line python=PATH: a "
                            "login over ssh activates no environment");
    processes->workers = processes->user_command.workers;
    processes->supervisor.user_command = &processes->user_command;
    return status;
}

static void configure_supervisor(yk_host_processes *processes) {
    const yk_workdir *workdir = processes->workdir;
    yk_supervisor *supervisor = &processes->supervisor;
    supervisor->job = &workdir->job;
    supervisor->options = (yk_process_options){.job = workdir->job_file.text,
                                               .output = workdir->output.text,
                                               .listen = processes->lead_listen.text,
                                               .server_listen = processes->server_listen.text,
                                               .key = workdir->key.text};
    supervisor->lead_slot = YK_LEAD_SLOT;
    supervisor->lead_ignores_ctrl_c = true;
    /* If this agent is killed, the lock keeps the next agent waiting until the lead has saved. */
    supervisor->lead_kept_fd = workdir->lock_fd;
}

yk_status yk_host_processes_plan(yk_host_processes *processes, const yk_workdir *workdir,
                                 const yk_input_cache *input_cache, yk_error *err) {
    const char *named = workdir->arguments.text[YK_FLAG_DEVICE];
    yk_devices devices;
    yk_path python;
    processes->workdir = workdir;
    processes->input_cache = input_cache;
    configure_supervisor(processes);
    yk_children_adopt_orphans();
    setenv("YOKE_SUPERVISED", "1", 1);
    setenv("YOKE_LEAD_FILE", workdir->lead_file.text, 1);
    if (yk_decimal_value(workdir->config.at[YK_CONFIG_WORKS]) == 0) return YK_OK;
    YK_TRY(use_python(workdir->config.at[YK_CONFIG_PYTHON], &python, err));
    if (workdir->arguments.command != NULL) return plan_user_command(processes, &python, err);
    processes->workers = 1;
    return named != NULL ? yk_devices_find(named, &devices, err) : YK_OK;
}

yk_status yk_host_processes_set_lead(yk_host_processes *processes, const char *address,
                                     yk_error *err) {
    YK_COPY_TEXT(processes->lead.text, address);
    return yk_file_replace(processes->workdir->lead_file.text,
                           &(yk_bytes){(const uint8_t *)address, strlen(address)}, 1, err);
}

yk_status yk_host_processes_start(yk_host_processes *processes, size_t slot, yk_start_order order,
                                  yk_error *err) {
    const char *lead = processes->lead.text;
    yk_supervisor *supervisor = &processes->supervisor;
    if (slot > processes->workers)
        return yk_fail(err, YK_PROTOCOL, "", "there is no worker %zu", slot);
    if ((unsigned)order > YK_LATER)
        return yk_fail(err, YK_PROTOCOL, "", "the launcher's start message is malformed");
    if (slot == YK_SERVER_SLOT)
        return yk_supervisor_start_server(supervisor, slot,
                                          yk_server_name(processes->host.text).text, lead, err);
    yk_short_string name = yk_member_name(processes->host.text);
    if (processes->workers > 1) YK_APPEND(name.text, "-%zu", slot);
    yk_argv more = {0};
    yk_argv_extend(&more, processes->workdir->config.at + YK_CONFIG_ARGUMENTS);
    yk_argv_extend(&more, processes->input_cache->overrides.at);
    const yk_worker_identity identity = {slot - 1, name.text, order};
    return yk_supervisor_start_worker(supervisor, slot, &identity, lead, more.at, err);
}

static void forward_lead_reports(yk_supervisor *supervisor, yk_channel *channel) {
    yk_lead_reports reports = {""};
    yk_supervisor_poll_lead(supervisor, 0, &reports);
    if (reports.text[0] != '\0') YK_CHANNEL_SEND(channel, "lead_report", reports.text);
}

void yk_host_processes_report(yk_host_processes *processes, yk_channel *channel) {
    yk_supervisor *supervisor = &processes->supervisor;
    for (size_t slot = 0; slot < supervisor->slot_count; slot++) {
        const bool has_exited = yk_supervisor_reap(supervisor, slot);
        /* Reading after reaping sends all of a lead's reports before its exit. */
        if (slot == YK_LEAD_SLOT) forward_lead_reports(supervisor, channel);
        if (!has_exited) continue;
        yk_supervisor_kill_orphans(supervisor, YK_ORPHAN_SCAN_MS);
        YK_CHANNEL_SEND(channel, "exited", yk_decimal_string((int64_t)slot).text,
                        yk_decimal_string(yk_child_exit_status(&supervisor->slots[slot])).text);
    }
}

bool yk_host_processes_stop(yk_host_processes *processes) {
    const yk_job *job = processes->supervisor.job;
    if (job == NULL) return true; /* Nothing has been planned, so nothing has started. */
    const yk_stop_policy policy = {.lead_ms = job->cluster.step_timeout_ms,
                                   .signals_members = true,
                                   .member_ms = 5000,
                                   .server_extra_ms = job->cluster.lead_timeout_ms};
    return yk_supervisor_stop(&processes->supervisor, &policy);
}
