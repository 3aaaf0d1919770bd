#include "cli/process/supervisor.h"

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/clock.h"

static pid_t parent_of(const char *pid) {
    char line[512] = "";
    const int fd =
        open(yk_path_in(yk_path_in("/proc", pid).text, "stat").text, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return 0;
    const char *name_end = read(fd, line, sizeof line - 1) > 0 ? strrchr(line, ')') : NULL;
    close(fd);
    return name_end != NULL ? (pid_t)yk_decimal_value(name_end + strlen(") S ")) : 0;
}

static bool is_in_a_slot(const yk_supervisor *s, pid_t pid) {
    for (size_t slot = 0; slot < s->slot_count; slot++)
        if (s->slots[slot].pid == pid) return true;
    return false;
}

/* Killing an orphan makes its own children ours, so the scan repeats until it finds none. */
void yk_supervisor_kill_orphans(const yk_supervisor *supervisor, int64_t timeout_ms) {
    const int64_t deadline_ms = yk_now_ms() + timeout_ms;
    for (bool has_found = true; has_found && yk_now_ms() < deadline_ms;) {
        has_found = false;
        DIR *all = opendir("/proc");
        for (const struct dirent *entry; all != NULL && (entry = readdir(all)) != NULL;) {
            yk_child orphan = {.pid = (pid_t)yk_decimal_value(entry->d_name)};
            if (orphan.pid <= 0 || parent_of(entry->d_name) != getpid() ||
                is_in_a_slot(supervisor, orphan.pid))
                continue;
            yk_children_reap(&orphan, 1, 0);
            has_found = true;
        }
        if (all != NULL) closedir(all);
    }
}

static yk_child *clear_slot(yk_supervisor *s, size_t slot) {
    YK_ASSERT(slot < YK_COUNT(s->slots));
    s->slot_count = YK_MAX(s->slot_count, slot + 1);
    if (s->slots[slot].pid != 0) {
        yk_children_reap(&s->slots[slot], 1, 0);
        yk_supervisor_kill_orphans(s, YK_ORPHAN_SCAN_MS);
    }
    return &s->slots[slot];
}

static yk_status start(yk_child *child, const yk_argv *command, yk_child_config config,
                       yk_error *err) {
    YK_TRY(yk_argv_check(command, err));
    config.words = command->at;
    return yk_child_start(child, &config, err);
}

yk_status yk_supervisor_start_lead(yk_supervisor *supervisor, const char *const *more,
                                   yk_error *err) {
    yk_child *lead = clear_slot(supervisor, supervisor->lead_slot);
    yk_argv command = {0};
    int lead_fd = 0;
    YK_TRY(yk_lead_pipe_open(&supervisor->lead_pipe, supervisor->job, &lead_fd, err));
    supervisor->has_lead = true;
    yk_command_line_lead(&supervisor->options, more, &command);
    yk_command_line_add_flag(&command, YK_FLAG_ADDRESS_FD, yk_decimal_string(lead_fd).text);
    const yk_child_config config = {.kept_fds = {lead_fd, supervisor->lead_kept_fd},
                                    .holds_weights = true,
                                    .ignores_ctrl_c = supervisor->lead_ignores_ctrl_c};
    const yk_status status = start(lead, &command, config, err);
    close(lead_fd);
    return status;
}

yk_status yk_supervisor_start_server(yk_supervisor *supervisor, size_t slot, const char *name,
                                     const char *lead, yk_error *err) {
    yk_argv command = {0};
    yk_command_line_server(&supervisor->options, name, lead, &command);
    return start(clear_slot(supervisor, slot), &command,
                 (yk_child_config){.holds_weights = true, .ignores_ctrl_c = true}, err);
}

yk_status yk_supervisor_start_worker(yk_supervisor *supervisor, size_t slot,
                                     const yk_worker_identity *identity, const char *lead,
                                     const char *const *more, yk_error *err) {
    YK_ASSERT(slot != YK_SERVER_SLOT);
    yk_child *worker = clear_slot(supervisor, slot);
    if (supervisor->user_command != NULL)
        return yk_user_command_start(supervisor->user_command, identity, lead, worker, err);
    yk_argv command = {0};
    yk_command_line_worker(&supervisor->options, identity->name, lead, more, &command);
    return start(worker, &command, (yk_child_config){.ignores_ctrl_c = true}, err);
}

void yk_supervisor_poll_lead(yk_supervisor *supervisor, int timeout_ms, yk_lead_reports *reports) {
    yk_lead_pipe *pipe = &supervisor->lead_pipe;
    poll(&(struct pollfd){.fd = pipe->fd != 0 ? pipe->fd : -1, .events = POLLIN}, 1, timeout_ms);
    yk_lead_pipe_read(pipe, reports);
    yk_lead_pipe_kill_if_frozen(pipe, &supervisor->slots[supervisor->lead_slot]);
}

bool yk_supervisor_reap(yk_supervisor *supervisor, size_t slot) {
    YK_ASSERT(slot < YK_COUNT(supervisor->slots));
    return supervisor->slots[slot].pid != 0 && !yk_child_is_running(&supervisor->slots[slot]);
}

/* Kills a process that has passed its deadline. Returns whether it is still worth waiting for. */
static bool enforce_deadline(const yk_child *child, int64_t deadline_ms, int64_t now_ms) {
    if (now_ms > deadline_ms) yk_child_signal(child, SIGKILL);
    return child->pid != 0 && now_ms <= deadline_ms + YK_KILL_TIMEOUT_MS;
}

static bool stop_lead(yk_supervisor *s, const yk_stop_policy *policy, int64_t now_ms) {
    const yk_child *lead = &s->slots[s->lead_slot];
    const bool is_first_call = s->lead_deadline_ms == 0;
    if (is_first_call) yk_child_signal(lead, SIGTERM);
    if (is_first_call || (policy->extends_for_heartbeats && s->lead_pipe.expects_heartbeats))
        s->lead_deadline_ms = now_ms + policy->lead_ms;
    return !enforce_deadline(lead, s->lead_deadline_ms, now_ms);
}

static bool stop_members(yk_supervisor *s, const yk_stop_policy *policy, int64_t now_ms) {
    const bool is_first_call = s->member_deadline_ms == 0;
    bool has_stopped = true;
    if (is_first_call) s->member_deadline_ms = now_ms + policy->member_ms;
    for (size_t slot = 0; slot < s->slot_count; slot++) {
        if (s->has_lead && slot == s->lead_slot) continue;
        /* A lead on this host has ended by now, so it needs the server no longer. */
        const int64_t extra_ms =
            slot == YK_SERVER_SLOT && !s->has_lead ? policy->server_extra_ms : 0;
        if (is_first_call && policy->signals_members) yk_child_signal(&s->slots[slot], SIGTERM);
        has_stopped &= !enforce_deadline(&s->slots[slot], s->member_deadline_ms + extra_ms, now_ms);
    }
    return has_stopped;
}

bool yk_supervisor_stop(yk_supervisor *supervisor, const yk_stop_policy *policy) {
    const int64_t now_ms = yk_now_ms();
    return (!supervisor->has_lead || stop_lead(supervisor, policy, now_ms)) &&
           stop_members(supervisor, policy, now_ms);
}
