/* `yoke train`: runs a whole cluster on this host, and supervises it until the lead exits. It
 * checks the input first, so that a mistake is reported once and not by every process. After that
 * the lead reports training errors, and this process reports only failures that the lead cannot
 * see. */
#include <poll.h>
#include <signal.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/resource_limits.h"
#include "cli/command.h"
#include "cli/process/requeue.h"
#include "cli/process/restart_policy.h"
#include "cli/process/signals.h"
#include "cli/process/supervisor.h"

enum { LEAD = YK_SERVER_SLOT, POLL_MS = 20, LEAD_EXIT_MS = 3000, MEMBER_EXIT_MS = 1000 };

typedef struct {
    const yk_arguments *arguments;
    yk_job job;
    yk_start_mode mode; /* How to start the next lead. */
    size_t servers, workers, classes;
    yk_devices devices;
    yk_user_command user_command;
    size_t failures;     /* How many copies of the user's command have failed. */
    size_t late_failure; /* The slot of the last to fail after the training ended, or LEAD. */
    yk_supervisor
        supervisor; /* Its slots hold the lead, the other servers, and then the workers. */
    yk_restart_tracker lead_restart;
    yk_lead_reports reports; /* From the current lead. */
    char address[128];       /* The lead's; empty until the first lead listens. */
} cluster;

static yk_short_string name_of(const cluster *c, size_t slot) {
    yk_short_string name = {""};
    YK_ASSERT(slot != LEAD);
    if (slot < c->servers) YK_APPEND(name.text, "server-%zu", slot + 1);
    else YK_APPEND(name.text, "worker-%zu", slot - c->servers + 1);
    return name;
}

static size_t count_running(const cluster *c, size_t first, size_t count) {
    size_t running = 0;
    for (size_t i = first; i < first + count; i++) running += c->supervisor.slots[i].pid != 0;
    return running;
}

static yk_status start_lead(cluster *c, size_t servers, size_t workers, yk_error *err) {
    const yk_overrides *overrides = &c->arguments->overrides;
    yk_argv more = {0};
    for (size_t i = 0; i < overrides->count; i++) YK_ARGV_APPEND(&more, overrides->at[i]);
    if (c->job.awaits_script) {
        YK_ARGV_APPEND(&more, YK_SCRIPT_MODEL);
        yk_argv_add(&more, "output=%s", c->job.output);
    }
    /* The number of classes may have been inferred from the data, and OUTPUT/job.yaml states it. */
    if (c->classes > 0) yk_argv_add(&more, "model.classes=%zu", c->classes);
    yk_command_line_add_start(&more, c->arguments, c->mode, servers, workers);
    if (c->address[0] != '\0') yk_command_line_add_flag(&more, YK_FLAG_LISTEN, c->address);
    YK_TRY(yk_argv_check(&more, err));
    c->reports = (yk_lead_reports){""};
    return yk_supervisor_start_lead(&c->supervisor, more.at, err);
}

static void add_worker_flags(const cluster *c, size_t index, yk_argv *out) {
    const char *const *given = c->arguments->text;
    const size_t cores = c->job.reproducible ? 1 : (size_t)yk_core_count();
    const yk_short_string threads = yk_decimal_string((int64_t)YK_MAX(cores / c->workers, 1));
    yk_command_line_add_flag(out, YK_FLAG_THREADS,
                             given[YK_FLAG_THREADS] != NULL ? given[YK_FLAG_THREADS]
                                                            : threads.text);
    yk_command_line_add_flag(out, YK_FLAG_DEVICE,
                             yk_devices_for_worker(&c->devices, c->workers, index).text);
    yk_command_line_add_flag(out, YK_FLAG_MEMORY, given[YK_FLAG_MEMORY]);
}

static bool runs_user_command(const cluster *c, size_t slot) {
    return c->supervisor.user_command != NULL && slot >= c->servers;
}

static yk_status start_member(cluster *c, size_t slot, yk_error *err) {
    const yk_short_string name = name_of(c, slot);
    if (slot < c->servers)
        return yk_supervisor_start_server(&c->supervisor, slot, name.text, c->address, err);
    const size_t index = slot - c->servers;
    yk_argv more = {0};
    if (!runs_user_command(c, slot)) add_worker_flags(c, index, &more);
    const yk_worker_identity identity = {index, name.text, index == 0 ? YK_FIRST : YK_LATER};
    return yk_supervisor_start_worker(&c->supervisor, slot, &identity, c->address, more.at, err);
}

static void poll_lead(cluster *c, int timeout_ms) {
    yk_supervisor_poll_lead(&c->supervisor, timeout_ms, &c->reports);
}

static bool has_reported(cluster *c, char event) {
    poll_lead(c, 0);
    return yk_lead_has_reported(&c->reports, event);
}

static yk_status start_all(cluster *c, yk_error *err) {
    const int64_t deadline_ms = yk_now_ms() + c->job.cluster.join_timeout_ms;
    yk_restart_begin_if_due(&c->lead_restart, yk_now_ms());
    YK_TRY(start_lead(c, c->servers, c->workers, err));
    while (!has_reported(c, YK_REPORT_LISTENING)) {
        if (c->supervisor.lead_pipe.fd == 0) return YK_OK; /* The lead has failed and said why. */
        YK_TRY(yk_check_interrupt(yk_on_signal, err));
        if (yk_now_ms() > deadline_ms)
            return yk_fail(err, YK_TIMEOUT, "check the disk that holds the output folder",
                           "the lead did not start to listen within `cluster.join_timeout`");
        poll_lead(c, POLL_MS);
    }
    memcpy(c->address, c->reports.text, strcspn(c->reports.text, "\n"));
    for (size_t i = LEAD + 1; i < c->servers + c->workers; i++) YK_TRY(start_member(c, i, err));
    return YK_OK;
}

static yk_status handle_command_exit(cluster *c, size_t slot, yk_error *err) {
    const int exit_status = yk_child_exit_status(&c->supervisor.slots[slot]);
    c->failures += exit_status != 0;
    if (exit_status != 0 && has_reported(c, YK_REPORT_TRAINED)) c->late_failure = slot;
    if (has_reported(c, YK_REPORT_STARTED)) return YK_OK;
    return yk_fail(err, YK_JOB_FAILED,
                   exit_status != 0
                       ? "fix the error that it reported"
                       : "have it call yoke.join(model), and loop over job.batches(dataset)",
                   "%s's command exited with %d before the job had started", name_of(c, slot).text,
                   exit_status);
}

/* Reaps the members that have exited. Fails for an exit that the lead might never notice. */
static yk_status check_members(cluster *c, yk_error *err) {
    yk_status status = YK_OK;
    for (size_t i = LEAD + 1; i < c->servers + c->workers; i++) {
        if (!yk_supervisor_reap(&c->supervisor, i)) continue;
        const yk_child *member = &c->supervisor.slots[i];
        if (yk_child_fatal_signal(member) != 0)
            yk_log("%s %s", name_of(c, i).text, yk_exit_string(yk_child_exit_status(member)).text);
        if (runs_user_command(c, i))
            status = handle_command_exit(c, i, err) != YK_OK ? YK_JOB_FAILED : status;
        else if (yk_child_exit_status(member) == YK_EXIT_PEER_TIMEOUT)
            status = yk_fail(err, YK_TIMEOUT,
                             "check the output folder's disk, or raise `cluster.lead_timeout`",
                             "the lead stopped answering %s", name_of(c, i).text);
        else if (!has_reported(c, YK_REPORT_STARTED))
            status = yk_fail(err, YK_JOB_FAILED, "start fewer processes",
                             "%s ended before it had joined", name_of(c, i).text);
    }
    return status;
}

/* Waits for the lead to exit. There is normally no deadline, because the lead enforces the job's
 * timeouts and the members time out on the lead. After a signal, the lead gets one step timeout to
 * save a checkpoint. */
static yk_status await_lead(cluster *c, yk_error *err) {
    yk_child *lead = &c->supervisor.slots[LEAD];
    yk_status failure = YK_OK;
    for (int64_t deadline_ms = INT64_MAX; yk_child_is_running(lead); poll_lead(c, POLL_MS)) {
        YK_TRY(yk_check_interrupt(yk_on_second_ctrl_c, err));
        if (yk_now_ms() > deadline_ms) return failure;
        const yk_status members = check_members(c, err);
        if (members != YK_OK) {
            failure = members;
            deadline_ms = YK_MIN(deadline_ms, yk_now_ms() + LEAD_EXIT_MS);
        } else if (failure == YK_OK && yk_signal_caught() != 0) {
            failure = yk_check_interrupt(yk_on_signal, err);
            deadline_ms = yk_now_ms() + c->job.cluster.step_timeout_ms;
            yk_child_signal(lead, SIGTERM);
        }
    }
    return yk_child_exit_status(lead) > 128 ? yk_check_interrupt(yk_on_signal, err) : YK_OK;
}

/* Restarts a lead that was killed or frozen, at the address where the members are waiting for it.
 */
static yk_status supervise(cluster *c, int *exit_status, yk_error *err) {
    const yk_child *lead = &c->supervisor.slots[LEAD];
    for (;;) {
        YK_TRY(await_lead(c, err));
        *exit_status = yk_child_exit_status(lead);
        if (*exit_status <= 128) return YK_OK;
        const size_t workers = count_running(c, c->servers, c->workers);
        yk_restart_after_lead_exit(&c->lead_restart, &yk_train_restart_policy, *exit_status,
                                   yk_now_ms());
        if (yk_child_fatal_signal(lead) == 0 || workers == 0 ||
            !yk_restart_begin_if_due(&c->lead_restart, yk_now_ms()))
            return yk_fail(
                err, YK_JOB_FAILED,
                "go on with --resume, and with fewer workers if the host ran out of memory",
                "the lead %s", yk_exit_string(*exit_status).text);
        yk_log("the lead %s; starting it again", yk_exit_string(*exit_status).text);
        poll_lead(c, 0);
        c->mode = yk_lead_restart_mode(&c->reports, c->mode);
        YK_TRY(start_lead(c, 1 + count_running(c, LEAD, c->servers), workers, err));
    }
}

/* A user's command may keep running after the training, so there is no deadline. */
static yk_status await_commands(cluster *c, yk_error *err) {
    while (count_running(c, c->servers, c->workers) > 0) {
        YK_TRY(yk_check_interrupt(yk_on_signal, err));
        YK_TRY(check_members(c, err));
        poll(NULL, 0, POLL_MS);
    }
    if (c->late_failure == LEAD) return YK_OK;
    /* A worker that the job had already dropped may only have been slow to exit. */
    if (yk_lead_reported_finishers(&c->reports) + c->failures <= c->workers) return YK_OK;
    return yk_fail(err, YK_JOB_FAILED, "fix the error that it reported",
                   "the model is saved, but %s's command then exited with %d",
                   name_of(c, c->late_failure).text,
                   yk_child_exit_status(&c->supervisor.slots[c->late_failure]));
}

/* A lead that still sends heartbeats is saving the weights, and has its own deadline for that. A
 * lead that was killed has not told the members to stop, so they are not waited for. */
static void stop_all(cluster *c) {
    enum { STOP_POLL_MS = 2 };
    yk_supervisor *supervisor = &c->supervisor;
    for (;; poll_lead(c, STOP_POLL_MS)) {
        for (size_t slot = 0; slot < supervisor->slot_count; slot++)
            yk_supervisor_reap(supervisor, slot);
        const yk_stop_policy policy = {
            .lead_ms = LEAD_EXIT_MS,
            .extends_for_heartbeats =
                yk_check_interrupt(yk_on_second_ctrl_c, &(yk_error){.cause = ""}) == YK_OK,
            .member_ms = yk_child_fatal_signal(&supervisor->slots[LEAD]) == 0 ? MEMBER_EXIT_MS : 0,
        };
        if (yk_supervisor_stop(supervisor, &policy)) return;
    }
}

static yk_status check_input(cluster *c, yk_error *err) {
    const yk_arguments *arguments = c->arguments;
    yk_workload *workload = NULL;
    YK_TRY(yk_start_mode_of(arguments, &c->mode, err));
    YK_TRY(yk_requeue_choose_mode(arguments, c->job.output, &c->mode, err));
    if (arguments->command != NULL) {
        YK_TRY(yk_user_command_plan(arguments, &c->job, &c->user_command, err));
        c->workers = c->user_command.workers;
        c->supervisor.user_command = &c->user_command;
        return yk_output_check(c->job.output, c->mode, err);
    }
    YK_TRY(yk_devices_find(arguments->text[YK_FLAG_DEVICE], &c->devices, err));
    YK_TRY(yk_workload_open(&c->job, NULL, &workload, err));
    const yk_status status = yk_output_check(c->job.output, c->mode, err);
    if (status == YK_OK) yk_workload_log_choices(workload);
    if (c->job.data.format != YK_FORMAT_TEXT) c->classes = (size_t)workload->model.classes;
    yk_workload_destroy(workload);
    return status;
}

static yk_status run(const yk_arguments *arguments, int *exit_status, yk_error *err) {
    const int64_t servers = arguments->number[YK_FLAG_SERVERS],
                  workers = arguments->number[YK_FLAG_WORKERS];
    cluster c = {.arguments = arguments};
    YK_TRY(yk_job_of(arguments, &c.job, err));
    c.servers = (size_t)(servers > 0 ? servers : c.job.cluster.servers);
    c.workers = (size_t)(workers > 0 ? workers : c.job.cluster.min_workers);
    c.supervisor.job = &c.job;
    c.supervisor.options = (yk_process_options){
        .job = arguments->job_path, .key = arguments->text[YK_FLAG_KEY], .is_supervised = true};
    yk_signals_catch();
    if (arguments->command != NULL) yk_children_adopt_orphans();
    YK_TRY(check_input(&c, err));
    YK_TRY(yk_check_interrupt(yk_on_signal, err));
    yk_status status = start_all(&c, err);
    if (status == YK_OK) status = supervise(&c, exit_status, err);
    if (status == YK_OK && *exit_status == 0 && arguments->command != NULL)
        status = await_commands(&c, err);
    stop_all(&c);
    if (status != YK_OK || *exit_status != 0)
        yk_supervisor_kill_orphans(&c.supervisor, YK_KILL_TIMEOUT_MS);
    yk_lead_pipe_close(&c.supervisor.lead_pipe);
    return status;
}

const yk_command_def yk_train_command = {
    .name = "train",
    .summary = "train with servers and workers on this host",
    .usage = "yoke train JOB [KEY=VALUE...] [FLAG...]\n"
             "       yoke train [JOB] [KEY=VALUE...] [FLAG...] -- COMMAND...",
    .about = "Starts the servers and workers as separate processes, and trains to the end of\n"
             "the job. `batch` is the whole batch, however many workers share it, so\n"
             "--workers changes the speed and not the result. KEY=VALUE overrides the job\n"
             "file. One worker drives all the GPUs; with --workers, they share them out.\n"
             "Ctrl-C saves a checkpoint, and --resume continues from it. With a COMMAND,\n"
             "the workers are your own program, one for each GPU, and it may bring the\n"
             "settings in place of a job file.",
    .examples = "  yoke train examples/fashion-mnist.yaml --workers 2\n"
                "  yoke train job.yaml optimizer.lr=0.01 epochs=10 output=runs/longer\n"
                "  yoke train -- python train.py\n",
    .flags = YK_FLAG(WORKERS) | YK_FLAG(SERVERS) | YK_FLAG(RESUME) | YK_FLAG(OVERWRITE) |
             YK_FLAG(KEY) | YK_FLAG(TRACE) | YK_FLAG(COMMAND) | YK_ENGINE_FLAGS,
    .run = run,
};
