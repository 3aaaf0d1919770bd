#include "cli/launch/job_controller.h"

#include <signal.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/nonblocking_console.h"
#include "cli/command.h"
#include "cli/launch/host_pool.h"
#include "cli/process/signals.h"

/* How long a message from one host may lag behind another's. */
enum { MESSAGE_LAG_MS = 3000 };

static const yk_restart_policy *const policy = &yk_launch_restart_policy;

typedef struct {
    size_t servers, workers;
} member_count;

typedef struct {
    yk_host_pool pool;
    yk_start_mode mode;      /* How to start the next lead. */
    yk_lead_reports reports; /* From the current lead. */
    yk_restart_tracker lead_restart;
    bool lacks_checkpoints; /* The lead's host has not been sent the checkpoints that are here. */
    member_count awaited;   /* The members that the current lead waits for. */
    bool has_begun;         /* Training has started, under this lead or an earlier one. */
    bool has_started_workers;
    int lead_status;
    size_t finishers; /* Workers that have exited at the job's end. */
    /* The host whose command failed after the training ended, or NULL. */
    const yk_pool_host *late_failure;
    int late_status;
    int64_t too_few_since_ms;    /* When fewer members were left than the lead awaits, or 0. */
    int64_t no_workers_since_ms; /* When the last worker was lost, or 0. */
} controller;

static bool has_reported(const controller *c, char event) {
    return yk_lead_has_reported(&c->reports, event);
}

static bool is_lead_listening(const controller *c) {
    return c->pool.lead->state == YK_HOST_READY && c->lead_restart.state == YK_RESTART_RUNNING &&
           has_reported(c, YK_REPORT_LISTENING);
}

static bool is_job_over(const controller *c) {
    return has_reported(c, YK_REPORT_TRAINED) || has_reported(c, YK_REPORT_ENDING);
}

static void handle_exit(controller *c, yk_pool_host *h, size_t slot, int exit_status) {
    const bool is_lead = slot == YK_LEAD_SLOT, is_trained = has_reported(c, YK_REPORT_TRAINED);
    yk_restart_tracker *restart = is_lead ? &c->lead_restart : &h->slots[slot];
    const bool is_worker = !is_lead && slot != YK_SERVER_SLOT;
    const int64_t now_ms = yk_now_ms();
    if (is_lead) c->lead_status = exit_status;
    if (is_lead && has_reported(c, YK_REPORT_NEEDS_CHECKPOINTS)) restart->state = YK_RESTART_DUE;
    else if (is_lead) yk_restart_after_lead_exit(restart, policy, exit_status, now_ms);
    else if (exit_status == 0 || is_trained) restart->state = YK_RESTART_NEVER;
    else if (is_lead_listening(c))
        yk_restart_after_member_exit(restart, policy, exit_status, c->has_begun, now_ms);
    else /* The lead was down, so this exit does not count as a failure. */
        *restart = (yk_restart_tracker){YK_RESTART_DUE, .due_ms = now_ms + MESSAGE_LAG_MS};
    if (is_worker && (exit_status == 0 || is_trained)) c->finishers++;
    if (is_worker && exit_status != 0 && is_trained) {
        c->late_failure = h;
        c->late_status = exit_status;
    }
    const bool is_explained =
        is_lead ? exit_status <= 128 : !is_lead_listening(c) || is_job_over(c);
    if (exit_status == 0 || is_explained || yk_signal_caught() != 0) return;
    yk_log("%s on %s %s; %s",
           is_lead                  ? "the lead"
           : slot == YK_SERVER_SLOT ? "the server"
                                    : "a worker",
           h->name, yk_exit_string(exit_status).text,
           restart->state == YK_RESTART_DUE ? "starting it again" : "not restarting it");
}

static void handle_message(void *context, yk_pool_host *h, const yk_agent_message *message) {
    controller *c = context;
    const uint64_t slot = (uint64_t)yk_decimal_value(message->at[1]);
    /* For a preemption with a grace time, and for a --signal without B:, Slurm signals the job's
     * steps and not the batch script. */
    if (yk_agent_message_is(message, "signalled") && c->pool.config.shell->is_slurm) raise(SIGTERM);
    if (h->state != YK_HOST_READY || c->pool.is_stopping) return;
    if (yk_agent_message_is(message, "exited") &&
        (slot <= h->workers || (slot == YK_LEAD_SLOT && h == c->pool.lead)))
        handle_exit(c, h, slot, (int)yk_decimal_value(message->at[2]));
    if (!yk_agent_message_is(message, "lead_report") || h != c->pool.lead) return;
    YK_APPEND(c->reports.text, "%s", message->at[1]);
    c->has_begun |= has_reported(c, YK_REPORT_STARTED);
    c->mode = yk_lead_restart_mode(&c->reports, c->mode);
}

static size_t count_workers(const yk_pool_host *h, yk_restart_state state) {
    size_t count = 0;
    for (size_t slot = 1; slot <= h->workers; slot++) count += h->slots[slot].state == state;
    return count;
}

static member_count count_members(const controller *c) {
    member_count members = {0};
    YK_EACH_HOST(h, &c->pool) {
        if (h->state != YK_HOST_READY) continue;
        members.servers += h->serves && h->slots[YK_SERVER_SLOT].state != YK_RESTART_NEVER;
        members.workers += h->workers - count_workers(h, YK_RESTART_NEVER);
    }
    return members;
}

/* Whether `condition` has held for so long that no delayed message can contradict it. */
static bool persists(bool condition, int64_t *since_ms) {
    if (!condition || *since_ms == 0) *since_ms = condition ? yk_now_ms() : 0;
    return condition && yk_now_ms() - *since_ms >= MESSAGE_LAG_MS;
}

/* Starts the lead when that is due. Also restarts a lead that waits for more members than are left,
 * with lower counts. */
static yk_status start_lead(controller *c, yk_error *err) {
    const member_count members = count_members(c);
    const bool has_too_few =
        members.servers < c->awaited.servers || members.workers < c->awaited.workers;
    const bool is_waiting = is_lead_listening(c) && !has_reported(c, YK_REPORT_STARTED);
    const bool is_stuck =
        persists(is_waiting && has_too_few && members.workers > 0, &c->too_few_since_ms);
    if (!is_stuck && !yk_restart_begin_if_due(&c->lead_restart, yk_now_ms())) return YK_OK;
    YK_TRY(yk_output_receiver_begin_term(c->pool.config.output, err));
    yk_argv words = {0};
    YK_ARGV_APPEND(&words, "start_lead");
    yk_command_line_add_flag(&words, YK_FLAG_TERM,
                             yk_decimal_string((int64_t)c->pool.config.output->term).text);
    if (c->lacks_checkpoints && !c->pool.shares_output)
        yk_command_line_add_flag(&words, YK_FLAG_LACKS_CHECKPOINTS,
                                 yk_decimal_string(c->pool.config.output->inherited_end - 1).text);
    yk_command_line_add_start(&words, c->pool.config.arguments, c->mode, members.servers,
                              members.workers);
    yk_channel_send(&c->pool.lead->agent->channel, words.at);
    c->reports = (yk_lead_reports){""};
    c->awaited = members;
    return YK_OK;
}

/* `is_first_round` says that no worker had been started before this round of starts. */
static void start_member(controller *c, yk_pool_host *h, size_t slot, bool is_first_round) {
    const bool is_worker = slot != YK_SERVER_SLOT;
    yk_start_order order = YK_UNORDERED;
    if (is_worker && is_first_round) order = c->has_started_workers ? YK_LATER : YK_FIRST;
    c->has_started_workers |= is_worker;
    YK_CHANNEL_SEND(&h->agent->channel, "start", yk_decimal_string((int64_t)slot).text,
                    yk_decimal_string(order).text);
}

/* Tells each host where the lead is, and starts the members that are due. Running members rejoin by
 * themselves. */
static void start_members(controller *c) {
    const yk_short_string *address = &c->pool.lead->agent->address;
    const bool is_first_round = !c->has_started_workers;
    YK_EACH_HOST(h, &c->pool) {
        if (h->state != YK_HOST_READY) continue;
        if (strcmp(h->known_lead.text, address->text) != 0)
            YK_CHANNEL_SEND(&h->agent->channel, "lead_is", address->text);
        h->known_lead = *address;
        for (size_t slot = h->serves ? YK_SERVER_SLOT : 1; slot <= h->workers; slot++)
            if (yk_restart_begin_if_due(&h->slots[slot], yk_now_ms()))
                start_member(c, h, slot, is_first_round);
    }
}

/* Fails if no worker is left. A lost host may bring workers back, and the lead has its own timeout
 * for that case. */
static yk_status check_workers(controller *c, yk_error *err) {
    bool may_have_workers = count_members(c).workers > 0 || has_reported(c, YK_REPORT_TRAINED);
    YK_EACH_HOST(h, &c->pool) {
        may_have_workers |= c->has_begun && h->state != YK_HOST_READY && h->agent->host->works;
    }
    if (!persists(!may_have_workers, &c->no_workers_since_ms)) return YK_OK;
    return yk_fail(err, YK_JOB_FAILED,
                   c->finishers > 0 ? "have the command call yoke.join(model), and loop over "
                                      "job.batches(dataset) to its end"
                                    : "fix the errors that they reported",
                   "no worker is left, and the job has not finished");
}

static yk_status check_lead_host(const controller *c, yk_error *err) {
    const yk_pool_host *lead = c->pool.lead;
    const int64_t timeout_ms = c->pool.config.job->cluster.join_timeout_ms;
    if (yk_now_ms() - lead->lost_ms <= timeout_ms) return YK_OK;
    return yk_fail(err, YK_TIMEOUT, "go on with --resume, which gives the lead to another host",
                   "%s, the lead's host, has been unreachable for %s", lead->name,
                   yk_duration_string(timeout_ms).text);
}

static int64_t silence_ms(const yk_pool_host *h) { return yk_now_ms() - h->agent->channel.read_ms; }

/* Returns a host to move the lead to, if the lead's host is lost or silent, and otherwise NULL. If
 * all the hosts are silent, the fault is more likely the launcher's. */
static yk_pool_host *choose_new_lead(const controller *c) {
    const int64_t timeout_ms = c->pool.config.job->cluster.timeout_ms;
    const yk_pool_host *lead = c->pool.lead;
    if (!c->has_begun || (lead->state == YK_HOST_READY &&
                          (silence_ms(lead) <= timeout_ms || c->pool.is_handing_over)))
        return NULL;
    YK_EACH_HOST(h, &c->pool) {
        if (h != lead && h->state == YK_HOST_READY && h->serves &&
            h->slots[YK_SERVER_SLOT].state != YK_RESTART_NEVER && silence_ms(h) < timeout_ms / 2)
            return h;
    }
    return NULL;
}

/* The new term fences the old lead before the folder is read. */
static yk_status hand_over(controller *c, yk_pool_host *host, bool with_checkpoints,
                           yk_error *err) {
    YK_TRY(yk_output_receiver_begin_term(c->pool.config.output, err));
    c->lacks_checkpoints =
        yk_output_receiver_hand_over(c->pool.config.output, c->mode, with_checkpoints);
    c->reports = (yk_lead_reports){""};
    c->lead_restart = (yk_restart_tracker){0};
    return yk_host_pool_hand_over(&c->pool, host, with_checkpoints, err);
}

/* A new lead normally gets all that it needs from the servers, so it starts without the
 * checkpoints. */
static yk_status supervise_lead(controller *c, yk_error *err) {
    yk_pool_host *lead = c->pool.lead, *other = choose_new_lead(c);
    if (other != NULL) {
        YK_TRY(hand_over(c, other, false, err));
        yk_log("the lead moves from %s to %s", lead->name, other->name);
    } else if (lead->state != YK_HOST_READY) {
        c->lead_restart = (yk_restart_tracker){0};
        c->lacks_checkpoints = false; /* The host gets them when it is configured again. */
        return check_lead_host(c, err);
    } else if (has_reported(c, YK_REPORT_NEEDS_CHECKPOINTS) &&
               c->lead_restart.state == YK_RESTART_DUE) {
        yk_log("the servers have lost some of the weights, so %s is being sent the checkpoints",
               lead->name);
        return hand_over(c, lead, true, err);
    }
    return c->pool.is_handing_over ? YK_OK : start_lead(c, err);
}

static yk_status train(controller *c, yk_error *err) {
    while (c->lead_restart.state != YK_RESTART_NEVER) {
        YK_TRY(yk_check_interrupt(yk_on_signal, err));
        YK_TRY(supervise_lead(c, err));
        if (is_lead_listening(c) && !is_job_over(c)) start_members(c);
        YK_TRY(check_workers(c, err));
        YK_TRY(yk_host_pool_poll(&c->pool, err));
    }
    if (c->lead_status <= 128) return YK_OK;
    return yk_fail(err, YK_JOB_FAILED, "see whether its host runs out of memory, and then --resume",
                   "the lead has died %d times in a row", policy->max_failures);
}

/* A user's command may keep running after the training, so there is no deadline. A command that
 * started too late to take part would wait for a lead, so only those that finished the job are
 * awaited. */
static yk_status await_commands(controller *c, yk_error *err) {
    const size_t expected = yk_lead_reported_finishers(&c->reports);
    for (;;) {
        size_t running = 0;
        YK_EACH_HOST(h, &c->pool) {
            if (h->state == YK_HOST_READY) running += count_workers(h, YK_RESTART_RUNNING);
        }
        if (running == 0 || c->finishers >= expected) break;
        YK_TRY(yk_check_interrupt(yk_on_signal, err));
        YK_TRY(yk_host_pool_poll(&c->pool, err));
    }
    if (c->late_failure == NULL) return YK_OK;
    return yk_fail(err, YK_JOB_FAILED,
                   "fix the error that it reported; --resume will not train again",
                   "the model is saved, but the command on %s then %s", c->late_failure->name,
                   yk_exit_string(c->late_status).text);
}

static void print_cluster(const controller *c) {
    const member_count members = count_members(c);
    size_t hosts = 0;
    YK_EACH_HOST(h, &c->pool) hosts += h->state == YK_HOST_READY;
    yk_console_print(YK_STDOUT, "%s and %s on %s; the lead is on %s, at %s\n",
                     yk_count_string(members.servers, "server").text,
                     yk_count_string(members.workers, "worker").text,
                     yk_count_string(hosts, "host").text, c->pool.lead->name,
                     c->pool.lead->agent->address.text);
}

static yk_status run_job(controller *c, int *exit_status, yk_error *err) {
    const yk_host_pool_config *config = &c->pool.config;
    print_cluster(c);
    /* The run to be overwritten exists only on the launcher, so the lead starts in an empty
     * folder. */
    if (config->output->copy != NULL && c->mode == YK_OVERWRITE) c->mode = YK_FRESH;
    YK_TRY(train(c, err));
    *exit_status = c->lead_status;
    return c->lead_status == 0 && config->arguments->command != NULL ? await_commands(c, err)
                                                                     : YK_OK;
}

yk_status yk_job_controller_run(const yk_arguments *arguments, const yk_job *job,
                                const yk_remote_shell *shell, yk_output_receiver *output,
                                int *exit_status, yk_error *err) {
    controller c = {.mode = output->mode};
    const yk_host_pool_config config = {arguments, job, shell, output, &c, handle_message};
    yk_status status = yk_host_pool_start(&c.pool, &config, err);
    if (status == YK_OK) status = run_job(&c, exit_status, err);
    const bool has_all_output = yk_host_pool_stop(&c.pool);
    const char *lead = c.pool.lead != NULL ? c.pool.lead->name : "";
    yk_host_pool_destroy(&c.pool);
    if (has_all_output && c.has_begun)
        yk_console_print(YK_STDOUT, "the output is in %s\n", output->folder);
    if (has_all_output) return status;
    yk_log("warning: %s may lack the last of the output, which is in %s on %s", output->folder,
           c.pool.lead_output.text, lead);
    if (status != YK_OK) return status;
    return yk_fail(err, YK_SYSTEM, "fetch it with --resume", "some of the output has not arrived");
}
