/* The agent, which `yoke launch` and `yoke doctor` run on each host. When its connection closes or
 * times out, it stops the job's processes on this host and exits. It takes commands only from its
 * standard input, which is the user's own ssh or srun, and never from the job's network.
 *
 *     from the launcher                   from the agent
 *                                         hello
 *     setup NAME ADDRESS HOST_COUNT       address HOST:PORT
 *         FIRST LAST PORT_COUNT TIMEOUT
 *     check_ports HOST:PORT...            ports_checked ERRNO...
 *     check_host DEVICES PYTHON           finding SEVERITY TOPIC TEXT REMEDY ..., host_checked
 *     measure HOST:PORT SENDS             measured BITS_PER_S
 *     config ..., offer ..., offers_done  request NUMBER NAME ..., requests_done
 *     files (file_stream.h), files_done   ready WORKERS OUTPUT IS_SHARED
 *     new_output, and offers and files    has_output WORKERS OUTPUT IS_SHARED
 *     start_lead ARGUMENT...              lead_report TEXT, the output (output_sender.h)
 *     lead_is HOST:PORT
 *     start SLOT ORDER                    exited SLOT STATUS
 *     stop                                stopped
 *     delete_output
 *     heartbeat                           heartbeat
 *                                         signalled
 *                                         failed STATUS CAUSE REMEDY
 */
#include <fcntl.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/liveness_timer.h"
#include "base/memory.h"
#include "cli/command.h"
#include "cli/launch/agent/host_processes.h"
#include "cli/launch/doctor/host_checks.h"
#include "cli/launch/doctor/port_check.h"
#include "cli/launch/interfaces.h"
#include "cli/launch/transfer/output_sender.h"
#include "cli/process/signals.h"

enum { SETUP_TIMEOUT_MS = 120000, WAIT_MS = 20 };

typedef struct {
    yk_channel channel;
    yk_liveness_timer liveness;
    yk_interfaces interfaces;
    yk_interface_choice choice;
    yk_reserved_ports reserved;
    yk_workdir workdir;
    yk_input_cache input_cache;
    yk_host_processes processes;
    yk_output_sender output_sender;
    bool has_other_hosts, is_checked, is_ready, is_stopping, has_failed, has_reported_stop,
        may_delete_output;
} agent;

static yk_status set_up(agent *a, const yk_agent_message *m, yk_error *err) {
    const yk_ports range = {(uint16_t)yk_decimal_value(m->at[4]),
                            (uint16_t)yk_decimal_value(m->at[5])};
    const size_t ports = (size_t)YK_MIN(yk_decimal_value(m->at[6]), 1 + YK_MAX_LANES);
    const char *address = a->choice.interface.address.text;
    YK_COPY_TEXT(a->processes.host.text, m->at[1]);
    a->liveness = yk_liveness_timer_start(yk_decimal_value(m->at[7]), yk_now_ms());
    yk_interfaces_list(yk_bare_name(m->at[1]).text, m->at[2], &a->interfaces);
    YK_TRY(yk_interfaces_choose(&a->interfaces, yk_decimal_value(m->at[3]) == 1, &a->choice, err));
    YK_TRY(yk_reserved_ports_take(&a->reserved, address, range, ports, err));

    a->has_other_hosts = yk_decimal_value(m->at[3]) > 1;
    YK_APPEND(a->processes.lead_listen.text, "%s:%u", address, a->reserved.first);
    YK_APPEND(a->processes.server_listen.text, "%s:%u", address, a->reserved.first + 1);
    YK_CHANNEL_SEND(&a->channel, "address", a->processes.lead_listen.text);
    return YK_OK;
}

static yk_status check_ports(agent *a, const yk_agent_message *m, yk_error *err) {
    const size_t count = YK_MIN(m->count - 1, YK_MAX_SERVERS);
    int results[YK_MAX_SERVERS];
    yk_argv answer = {0};
    yk_port_check_connect(m->at + 1, count, results);
    YK_ARGV_APPEND(&answer, "ports_checked");
    for (size_t i = 0; i < count; i++) yk_argv_add(&answer, "%d", results[i]);
    yk_channel_send(&a->channel, answer.at);
    return YK_OK;
}

static yk_status check_host(agent *a, const yk_agent_message *m, yk_error *err) {
    yk_findings found = {0};
    yk_host_checks(m->at[1][0] != '\0' ? m->at[1] : NULL, m->at[2], &found);
    yk_interfaces_check(&a->interfaces, &a->choice, &found);
    for (const yk_finding *f = found.at; f < found.at + found.count; f++)
        YK_CHANNEL_SEND(&a->channel, "finding", yk_decimal_string(f->severity).text, f->topic,
                        f->text.cause, f->text.remedy);
    YK_CHANNEL_SEND(&a->channel, "host_checked");
    a->is_checked = true;
    return YK_OK;
}

static yk_status measure(agent *a, const yk_agent_message *m, yk_error *err) {
    const double bits_per_s = yk_port_check_measure(m->at[1], yk_decimal_value(m->at[2]) != 0);
    YK_CHANNEL_SEND(&a->channel, "measured", yk_decimal_string((int64_t)bits_per_s).text);
    return YK_OK;
}

static yk_status configure(agent *a, const yk_agent_message *m, yk_error *err) {
    return yk_workdir_enter(&a->workdir, m, a->processes.host.text, err);
}

static yk_status add_offer(agent *a, const yk_agent_message *m, yk_error *err) {
    return yk_input_cache_add_offer(&a->input_cache, m, err);
}

static yk_status request_files(agent *a, const yk_agent_message *m, yk_error *err) {
    if (!a->is_ready) return yk_input_cache_request(&a->input_cache, &a->workdir, &a->channel, err);
    yk_input_cache_request_output(&a->input_cache, &a->workdir, &a->channel);
    return YK_OK;
}

/* The host's own output is about to be replaced, so no more of it is sent. */
static yk_status expect_output(agent *a, const yk_agent_message *m, yk_error *err) {
    yk_input_cache_expect_output(&a->input_cache);
    yk_output_sender_clear(&a->output_sender);
    a->processes.supervisor.has_lead = false;
    return YK_OK;
}

static yk_status set_lead(agent *a, const yk_agent_message *m, yk_error *err) {
    return a->is_ready ? yk_host_processes_set_lead(&a->processes, m->at[1], err) : YK_OK;
}

static yk_status finish_setup(agent *a, const yk_agent_message *m, yk_error *err) {
    const yk_workdir *workdir = &a->workdir;
    YK_TRY(yk_input_cache_finish(&a->input_cache, workdir, err));
    if (a->input_cache.takes_output)
        YK_TRY(yk_output_sender_mark_sent(&a->output_sender, workdir->output.text, err));
    if (!a->is_ready) YK_TRY(yk_host_processes_plan(&a->processes, workdir, &a->input_cache, err));
    YK_CHANNEL_SEND(&a->channel, a->is_ready ? "has_output" : "ready",
                    yk_decimal_string((int64_t)a->processes.workers).text, workdir->output.text,
                    yk_decimal_string(workdir->shares_output).text);
    a->is_ready = true;
    return YK_OK;
}

static yk_status start(agent *a, const yk_agent_message *m, yk_error *err) {
    if (!a->is_ready || a->is_stopping) return YK_OK;
    /* The first port stays reserved, because any host with a server may get the lead later. */
    yk_reserved_ports_release(&a->reserved, yk_agent_message_is(m, "start"));
    if (yk_agent_message_is(m, "start"))
        return yk_host_processes_start(&a->processes, (size_t)yk_decimal_value(m->at[1]),
                                       (yk_start_order)yk_decimal_value(m->at[2]), err);
    yk_argv more = {0};
    for (size_t i = 1; i < m->count; i++) YK_ARGV_APPEND(&more, m->at[i]);
    return yk_supervisor_start_lead(&a->processes.supervisor, more.at, err);
}

static yk_status handle_message(agent *a, const yk_agent_message *m, yk_error *err) {
    static const struct {
        const char *verb;
        yk_status (*run)(agent *, const yk_agent_message *, yk_error *);
    } handlers[] = {
        {"setup", set_up},
        {"check_ports", check_ports},
        {"check_host", check_host},
        {"measure", measure},
        {"config", configure},
        {"offer", add_offer},
        {"offers_done", request_files},
        {"files_done", finish_setup},
        {"new_output", expect_output},
        {"lead_is", set_lead},
        {"start_lead", start},
        {"start", start},
    };
    const char *base = a->workdir.base.text;
    a->is_stopping |= yk_agent_message_is(m, "stop");
    a->may_delete_output |= yk_agent_message_is(m, "delete_output");
    if (yk_is_file_message(m))
        return yk_file_receiver_handle(&a->input_cache.receiver, m, base, base, err);
    for (size_t i = 0; i < YK_COUNT(handlers); i++)
        if (yk_agent_message_is(m, handlers[i].verb)) return handlers[i].run(a, m, err);
    return YK_OK;
}

static yk_status poll_once(agent *a, yk_error *err) {
    /* Stop reading after a while, so that a long file transfer leaves time for heartbeats. */
    const int64_t until_ms = yk_now_ms() + WAIT_MS;
    for (yk_agent_message m; yk_channel_receive(&a->channel, &m);) {
        if (!a->has_failed) YK_TRY(handle_message(a, &m, err));
        if (yk_now_ms() > until_ms) break;
    }
    if (yk_signal_caught() != 0 && !a->is_stopping) YK_CHANNEL_SEND(&a->channel, "signalled");
    a->is_stopping |= yk_signal_caught() != 0;
    if (a->is_checked) yk_reserved_ports_serve(&a->reserved);
    yk_host_processes_report(&a->processes, &a->channel);
    const bool has_stopped = a->is_stopping && yk_host_processes_stop(&a->processes);
    const bool sends_output =
        a->processes.supervisor.has_lead && !a->workdir.shares_output && !a->has_failed;
    if (sends_output)
        YK_TRY(yk_output_sender_pump(&a->output_sender, a->workdir.output.text, has_stopped,
                                     &a->channel, err));
    if (!has_stopped || (sends_output && !a->output_sender.is_complete) || a->has_reported_stop)
        return YK_OK;
    YK_CHANNEL_SEND(&a->channel, "stopped");
    a->has_reported_stop = true;
    return YK_OK;
}

static bool is_connected(agent *a) {
    a->liveness.received_ms = YK_MAX(a->liveness.received_ms, a->channel.read_ms);
    return !a->channel.has_ended && !yk_liveness_timer_has_expired(&a->liveness, yk_now_ms());
}

/* A launcher that has only lost this host starts a lead on another. Stopping this host's lead at
 * once would end the job before its members have left for that one. */
static void await_replacement(agent *a, int64_t heard_ms) {
    const yk_child *lead = &a->processes.supervisor.slots[YK_LEAD_SLOT];
    const int64_t deadline_ms = heard_ms + a->workdir.job.cluster.timeout_ms;
    for (; a->has_other_hosts && !a->is_stopping && lead->pid != 0 && yk_signal_caught() == 0 &&
           yk_now_ms() < deadline_ms;
         poll(NULL, 0, WAIT_MS))
        yk_host_processes_report(&a->processes, &a->channel);
}

static void serve(agent *a) {
    YK_CHANNEL_SEND(&a->channel, "hello");
    while (is_connected(a)) {
        yk_error why;
        const yk_status status = poll_once(a, &why);
        if (status != YK_OK) {
            YK_CHANNEL_SEND(&a->channel, "failed", yk_decimal_string(status).text, why.cause,
                            why.remedy);
            a->has_failed = a->is_stopping = true;
        }
        if (yk_liveness_timer_should_send(&a->liveness, yk_now_ms()))
            YK_CHANNEL_SEND(&a->channel, "heartbeat");
        yk_channel_flush(&a->channel);
        struct pollfd watched[2];
        yk_channel_watch(&a->channel, yk_file_sender_is_busy(&a->output_sender.sender), watched);
        poll(watched, YK_COUNT(watched), WAIT_MS);
    }
    const int64_t heard_ms = a->channel.read_ms;
    yk_channel_close(&a->channel);
    await_replacement(a, heard_ms);
    for (; !yk_host_processes_stop(&a->processes); poll(NULL, 0, WAIT_MS))
        yk_host_processes_report(&a->processes, &a->channel);
}

/* Moves the channel off the standard streams. Children then read /dev/null, and print everything to
 * stderr. */
static yk_status take_streams(yk_channel *channel, yk_error *err) {
    const int in = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0),
              out = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
    const int null_fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (in < 0 || out < 0 || null_fd < 0)
        return yk_fail_errno(err, YK_SYSTEM, "raise `ulimit -n`", "cannot open a file");
    dup2(null_fd, STDIN_FILENO);
    dup2(STDERR_FILENO, STDOUT_FILENO);
    close(null_fd);
    yk_channel_open(channel, in, out);
    return YK_OK;
}

static yk_status run(const yk_arguments *arguments, int *exit_status, yk_error *err) {
    agent *a = NULL;
    YK_TRY(YK_NEW(a, 1, err));
    /* On the launcher's own host, the agent must outlive the launcher to clean up. */
    prctl(PR_SET_PDEATHSIG, 0);
    yk_signals_catch();
    a->liveness = yk_liveness_timer_start(SETUP_TIMEOUT_MS, yk_now_ms());
    const yk_status status = take_streams(&a->channel, err);
    if (status == YK_OK) serve(a);
    yk_reserved_ports_clear(&a->reserved);
    yk_input_cache_clear(&a->input_cache);
    yk_workdir_leave(&a->workdir, a->may_delete_output && (a->output_sender.is_complete ||
                                                           !a->processes.supervisor.has_lead));
    yk_output_sender_clear(&a->output_sender);
    yk_free(a);
    return status;
}

const yk_command_def yk_agent_command = {
    .name = "agent",
    .usage = "yoke agent",
    .about = "`yoke launch` and `yoke doctor` start this on each host, and talk to it over its\n"
             "standard streams. Do not run it yourself.",
    .examples = "  yoke launch job.yaml --hosts hosts.txt\n",
    .run = run,
};
