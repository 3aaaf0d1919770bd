/* A whole cluster on this host: the same processes that a person would start by hand, watched
 * until the lead ends. The input is checked here first, so that a mistake is reported once. After
 * that the lead speaks for the job, and this process only for what the lead cannot know. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/machine.h"
#include "cli/children.h"
#include "cli/commands.h"
#include "cli/signals.h"
#include "server/output.h"

enum { LEAD = 0, POLL_MS = 20, PARTING_MS = 3000 };

typedef struct {
    const yk_arguments *arguments;
    size_t servers, workers, classes;
    yk_devices devices;
    yk_child children[YK_MAX_SERVERS + YK_MAX_WORKERS]; /* The lead, other servers, then workers. */
    int pipe[2]; /* The lead writes its address here, and closes it when training starts. */
    char address[128];
    bool has_started;
} cluster;

typedef struct {
    const char *at[YK_MAX_OVERRIDES + 32];
    size_t count;
    yk_phrase made[4]; /* Words that had to be formatted. */
    size_t made_count;
} command_line;

static void add(command_line *line, const char *word) { line->at[line->count++] = word; }

static const char *numbered(command_line *line, const char *prefix, size_t number) {
    YK_ASSERT(line->made_count < YK_COUNT(line->made));
    yk_phrase *word = &line->made[line->made_count++];
    YK_APPEND(word->text, "%s%zu", prefix, number);
    return word->text;
}

static void add_flag(command_line *line, yk_flag flag, const char *value) {
    if (value == NULL) return;
    add(line, yk_flag_name(flag));
    if (value[0] != '\0') add(line, value);
}

static yk_phrase name_of(const cluster *c, size_t index) {
    yk_phrase name = {""};
    if (index == LEAD) YK_APPEND(name.text, "the lead");
    else if (index < c->servers) YK_APPEND(name.text, "server-%zu", index + 1);
    else YK_APPEND(name.text, "worker-%zu", index - c->servers + 1);
    return name;
}

static yk_status start_lead(cluster *c, yk_error *err) {
    const yk_arguments *arguments = c->arguments;
    command_line line = {{"yoke", "server", arguments->job_path}, .count = 3};
    for (size_t i = 0; i < arguments->overrides.count; i++) add(&line, arguments->overrides.at[i]);
    add(&line, numbered(&line, "cluster.servers=", c->servers));
    add(&line, numbered(&line, "cluster.min_workers=", c->workers));
    add(&line, numbered(&line, "model.classes=", c->classes)); /* For job.yaml, if inferred. */
    add_flag(&line, YK_FLAG_OVERWRITE, arguments->text[YK_FLAG_OVERWRITE]);
    add_flag(&line, YK_FLAG_SUPERVISED, "");
    add_flag(&line, YK_FLAG_ADDRESS_FD, numbered(&line, "", (size_t)c->pipe[1]));
    return yk_child_start(&c->children[LEAD], line.at, c->pipe[1], false, err);
}

static yk_status start_member(cluster *c, size_t index, yk_error *err) {
    const char *const *given = c->arguments->text;
    const bool is_worker = index >= c->servers;
    const yk_phrase name = name_of(c, index);
    yk_phrase devices;
    command_line line = {{"yoke", is_worker ? "worker" : "server"}, .count = 2};
    add_flag(&line, YK_FLAG_JOIN, c->address);
    add_flag(&line, YK_FLAG_NAME, name.text);
    add_flag(&line, YK_FLAG_SUPERVISED, "");
    if (is_worker) {
        const size_t cores = (size_t)yk_core_count();
        const char *threads = numbered(&line, "", YK_MAX(cores / c->workers, 1));
        add_flag(&line, YK_FLAG_THREADS,
                 given[YK_FLAG_THREADS] != NULL ? given[YK_FLAG_THREADS] : threads);
        devices = yk_devices_share(&c->devices, c->workers, index - c->servers);
        add_flag(&line, YK_FLAG_DEVICE, devices.text);
        add_flag(&line, YK_FLAG_MEMORY, given[YK_FLAG_MEMORY]);
    }
    return yk_child_start(&c->children[index], line.at, -1, true, err);
}

/* Waits a moment for the lead to say something. Sets `has_started` when it has no more to say. */
static void listen_to_lead(cluster *c) {
    struct pollfd waiting = {.fd = c->has_started ? -1 : c->pipe[0], .events = POLLIN};
    if (poll(&waiting, 1, POLL_MS) <= 0) return;
    const size_t used = strlen(c->address);
    c->has_started = read(c->pipe[0], c->address + used, sizeof c->address - used - 1) <= 0;
}

static yk_status start_all(cluster *c, int64_t deadline_ms, yk_error *err) {
    const yk_status status = start_lead(c, err);
    close(c->pipe[1]);
    YK_TRY(status);
    while (strchr(c->address, '\n') == NULL) {
        if (c->has_started) return YK_OK; /* The lead has failed, and says why. */
        YK_TRY(yk_check_interrupt(yk_on_signal, err));
        if (yk_now_ms() > deadline_ms)
            return yk_fail(err, YK_TIMEOUT, "check the disk that holds the output folder",
                           "the lead did not start to listen within `cluster.join_timeout`");
        listen_to_lead(c);
    }
    *strchr(c->address, '\n') = '\0';
    for (size_t i = LEAD + 1; i < c->servers + c->workers; i++) YK_TRY(start_member(c, i, err));
    return YK_OK;
}

/* Reaps the members that have ended. Fails for one whose end the lead might never notice. */
static yk_status check_members(cluster *c, yk_error *err) {
    yk_status status = YK_OK;
    for (size_t i = LEAD + 1; i < c->servers + c->workers; i++) {
        yk_child *member = &c->children[i];
        if (member->pid == 0 || yk_child_is_running(member)) continue;
        if (yk_child_fatal_signal(member) != 0)
            yk_log("%s was ended by a signal: %s", name_of(c, i).text,
                   strsignal(yk_child_fatal_signal(member)));
        if (yk_child_exit_status(member) == YK_EXIT_UNANSWERED)
            status = yk_fail(err, YK_TIMEOUT,
                             "check the output folder's disk, or raise `cluster.timeout`",
                             "the lead stopped answering %s", name_of(c, i).text);
        else if (yk_child_exit_status(member) != 0 && !c->has_started)
            status = yk_fail(err, YK_JOB_FAILED, "start fewer processes",
                             "%s ended before it had joined", name_of(c, i).text);
    }
    return status;
}

/* The lead keeps the job's deadlines, and the members keep one on the lead. */
static yk_status supervise(cluster *c, int *exit_status, yk_error *err) {
    yk_child *lead = &c->children[LEAD];
    yk_status trouble = YK_OK;
    for (int64_t deadline_ms = INT64_MAX; yk_child_is_running(lead); listen_to_lead(c)) {
        YK_TRY(yk_check_interrupt(yk_on_signal, err));
        if (yk_now_ms() > deadline_ms) return trouble;
        if (trouble != YK_OK) continue;
        trouble = check_members(c, err);
        if (trouble != YK_OK) deadline_ms = yk_now_ms() + PARTING_MS;
    }
    *exit_status = yk_child_exit_status(lead);
    if (*exit_status <= 128) return YK_OK;
    YK_TRY(yk_check_interrupt(yk_on_signal, err));
    return yk_fail(err, YK_JOB_FAILED, "if the host ran out of memory, start fewer workers",
                   "the lead was ended by a signal: %s", strsignal(*exit_status - 128));
}

static void stop_all(cluster *c) {
    yk_child *lead = &c->children[LEAD];
    yk_child_signal(lead, SIGTERM);
    yk_children_reap(lead, 1, yk_now_ms() + PARTING_MS);
    const bool were_told = yk_child_fatal_signal(lead) == 0;
    yk_children_reap(c->children, c->servers + c->workers, yk_now_ms() + (were_told ? 1000 : 0));
}

static yk_status check_input(cluster *c, const yk_job *job, yk_error *err) {
    const yk_arguments *arguments = c->arguments;
    yk_workload *workload = NULL;
    YK_TRY(yk_devices_find(arguments->text[YK_FLAG_DEVICE], &c->devices, err));
    YK_TRY(yk_workload_open(job, NULL, &workload, err));
    const yk_status status =
        yk_output_check(job->output, arguments->text[YK_FLAG_OVERWRITE] != NULL, err);
    if (status == YK_OK) yk_workload_explain(workload);
    c->classes = (size_t)workload->model.classes;
    yk_workload_destroy(workload);
    return status;
}

static yk_status run(const yk_arguments *arguments, int *exit_status, yk_error *err) {
    yk_job job;
    YK_TRY(yk_job_of(arguments, &job, err));
    const int64_t servers = arguments->number[YK_FLAG_SERVERS],
                  workers = arguments->number[YK_FLAG_WORKERS];
    cluster c = {
        .arguments = arguments,
        .servers = (size_t)(servers > 0 ? servers : job.cluster.servers),
        .workers = (size_t)(workers > 0 ? workers : job.cluster.min_workers),
    };
    yk_signals_catch();
    YK_TRY(check_input(&c, &job, err));
    YK_TRY(yk_check_interrupt(yk_on_signal, err));
    if (pipe2(c.pipe, O_CLOEXEC) != 0)
        return yk_fail_errno(err, YK_SYSTEM, "raise `ulimit -n`", "cannot open a pipe");
    yk_status status = start_all(&c, yk_now_ms() + job.cluster.join_timeout_ms, err);
    if (status == YK_OK) status = supervise(&c, exit_status, err);
    stop_all(&c);
    close(c.pipe[0]);
    return status;
}

const yk_command_def yk_train_command = {
    .name = "train",
    .summary = "train with servers and workers on this host",
    .usage = "yoke train JOB [KEY=VALUE...] [FLAG...]",
    .about = "Starts the servers and workers as separate processes, and trains to the end of\n"
             "the job. `batch` is the whole batch, however many workers share it, so\n"
             "--workers changes the speed and not the result. KEY=VALUE overrides the job\n"
             "file. One worker drives all the GPUs; with --workers, they share them out.",
    .examples = "  yoke train examples/fashion-mnist.yaml --workers 2\n"
                "  yoke train job.yaml optimizer.lr=0.01 epochs=10 output=runs/longer\n",
    .flags = YK_FLAG(WORKERS) | YK_FLAG(SERVERS) | YK_FLAG(OVERWRITE) | YK_ENGINE_FLAGS,
    .run = run,
};
