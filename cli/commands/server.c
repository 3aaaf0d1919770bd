/* `yoke server`: runs the lead if given a job file, or else another server that joins a lead. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/nonblocking_console.h"
#include "cli/command.h"
#include "cli/print/progress.h"
#include "cli/process/lead_pipe.h"
#include "cli/process/requeue.h"
#include "cli/process/signals.h"
#include "job/file/load.h"
#include "server/lead_io/lead_process.h"
#include "server/report/report_thread.h"
#include "server/server.h"

typedef struct {
    yk_progress progress;
    int parent_fd; /* The pipe to the supervisor (see lead_pipe.h), or 0. */
    bool has_recorded;
    int64_t next_heartbeat_ms;
    yk_report_thread *report_thread;
} observer_state;

static void listening(void *context, const char *address) {
    const observer_state *state = context;
    if (state->parent_fd != 0) dprintf(state->parent_fd, "%s%c", address, YK_REPORT_LISTENING);
    else yk_console_print(YK_STDOUT, "listening for: yoke worker --join %s\n", address);
}

static void started(void *context, const yk_start *start) {
    observer_state *state = context;
    if (state->parent_fd != 0 && start->is_first)
        dprintf(state->parent_fd, "%c", YK_REPORT_STARTED);
    yk_progress_start(&state->progress, start, yk_now_ms());
}

static void took_over(void *context, uint64_t steps) {
    observer_state *state = context;
    yk_requeue_record_run(state->progress.job->output);
    state->report_thread = yk_report_thread_start(state->progress.job, steps, yk_on_signal);
}

static void recorded(void *context, const yk_record *record) {
    observer_state *state = context;
    if (state->parent_fd != 0 && !state->has_recorded)
        dprintf(state->parent_fd, "%c", YK_REPORT_RECORDING);
    state->has_recorded = true;
    yk_progress_record(&state->progress, record, yk_now_ms());
}

static void advised(void *context, const yk_advice *advice) {
    yk_progress_end(&((observer_state *)context)->progress);
    yk_console_print(YK_STDOUT, "%s\n", advice->text);
}

static void trained(void *context, size_t workers) {
    const observer_state *state = context;
    if (state->parent_fd != 0) dprintf(state->parent_fd, "%c%zu", YK_REPORT_TRAINED, workers);
}

static void ending(void *context) {
    const observer_state *state = context;
    if (state->parent_fd != 0) dprintf(state->parent_fd, "%c", YK_REPORT_ENDING);
}

/* The process exits at once, so that none of its threads writes to the folder again. */
static void yielded(void *context, bool needs_checkpoints) {
    const observer_state *state = context;
    if (state->parent_fd != 0 && needs_checkpoints)
        dprintf(state->parent_fd, "%c", YK_REPORT_NEEDS_CHECKPOINTS);
    if (!needs_checkpoints) yk_log("another lead has taken the job over");
    _exit(EXIT_FAILURE);
}

static void saved(void *context, const char *path) {
    yk_progress *progress = &((observer_state *)context)->progress;
    yk_progress_end(progress);
    yk_console_print(YK_STDOUT, "trained in %s; wrote %s\n",
                     yk_duration_string(yk_now_ms() - progress->start_ms).text, path);
}

static void ticked(void *context, bool continues) {
    observer_state *state = context;
    if (state->parent_fd == 0 || (continues && yk_now_ms() < state->next_heartbeat_ms)) return;
    state->next_heartbeat_ms = yk_now_ms() + state->progress.job->cluster.timeout_ms / 5;
    dprintf(state->parent_fd, "%c", continues ? YK_REPORT_HEARTBEAT : YK_REPORT_LAST_HEARTBEAT);
}

static void ended(void *context, yk_reason why) {
    observer_state *state = context;
    yk_progress_end(&state->progress);
    yk_report_thread_stop(state->report_thread, why.status, why.error);
}

static bool is_smart_terminal(void) {
    const char *kind = getenv("TERM");
    return isatty(STDOUT_FILENO) && (kind == NULL || strcmp(kind, "dumb") != 0);
}

static yk_status lead(const yk_arguments *arguments, yk_error *err) {
    const char *listen = arguments->text[YK_FLAG_LISTEN];
    yk_job job;
    observer_state state = {{.is_terminal = is_smart_terminal()},
                            .parent_fd = (int)arguments->number[YK_FLAG_ADDRESS_FD]};
    yk_lead_process_config config = {
        .job = &job,
        .data_port = (uint16_t)arguments->number[YK_FLAG_DATA_PORT],
        .is_supervised = yk_is_supervised(arguments),
        .lacks_checkpoints = arguments->text[YK_FLAG_LACKS_CHECKPOINTS] != NULL,
        .withheld_step = (uint64_t)arguments->number[YK_FLAG_LACKS_CHECKPOINTS],
        .term = (uint64_t)arguments->number[YK_FLAG_TERM],
        .interrupt = yk_on_signal,
        .abandon = yk_on_second_ctrl_c,
        .observer = {.context = &state,
                     .listening = listening,
                     .started = started,
                     .took_over = took_over,
                     .recorded = recorded,
                     .advised = advised,
                     .trained = trained,
                     .yielded = yielded,
                     .ending = ending,
                     .saved = saved,
                     .ticked = ticked,
                     .ended = ended},
    };
    YK_TRY(yk_job_of(arguments, &job, err));
    YK_TRY(yk_start_mode_of(arguments, &config.mode, err));
    YK_TRY(yk_job_key_find(arguments->text[YK_FLAG_KEY], &config.job_key, err));
    job.trace |= arguments->text[YK_FLAG_TRACE] != NULL;
    state.progress.job = &job;
    YK_TRY(yk_address_resolve(listen != NULL ? listen : "127.0.0.1:0",
                              config.job_key.is_set || yk_is_insecure(arguments), &config.listen,
                              err));
    yk_job_warn_of_unused_keys(&job);
    return yk_lead_process_run(&config, err);
}

static yk_status join(const yk_arguments *arguments, yk_error *err) {
    if (arguments->job_path != NULL || arguments->overrides.count > 0 ||
        arguments->text[YK_FLAG_RESUME] != NULL || arguments->text[YK_FLAG_OVERWRITE] != NULL)
        return yk_fail(err, YK_BAD_INPUT, "give those to the lead, which sends the job",
                       "a server that joins takes no job file, settings, --resume or --overwrite");
    yk_address listen;
    yk_server_config config = {
        .listen = arguments->text[YK_FLAG_LISTEN] != NULL ? &listen : NULL,
        .name = arguments->text[YK_FLAG_NAME],
        .patience_ms = arguments->number[YK_FLAG_WAIT],
        .interrupt = yk_on_signal,
        .abandon = yk_on_second_ctrl_c,
    };
    YK_TRY(yk_job_key_find(arguments->text[YK_FLAG_KEY], &config.job_key, err));
    const bool may_be_remote = config.job_key.is_set || yk_is_insecure(arguments);
    YK_TRY(yk_address_resolve(arguments->text[YK_FLAG_JOIN], may_be_remote, &config.lead, err));
    if (config.listen != NULL)
        YK_TRY(yk_address_resolve(arguments->text[YK_FLAG_LISTEN], may_be_remote, &listen, err));
    if (config.name != NULL) yk_log_set_name(config.name);
    return yk_server_run(&config, err);
}

static yk_status run(const yk_arguments *arguments, int *exit_status, yk_error *err) {
    yk_signals_catch();
    if (arguments->text[YK_FLAG_JOIN] == NULL) return lead(arguments, err);
    return yk_member_result(arguments, join(arguments, err), exit_status);
}

const yk_command_def yk_server_command = {
    .name = "server",
    .summary = "coordinate a job, or hold a shard of its weights",
    .usage = "yoke server JOB [KEY=VALUE...] [--listen HOST:PORT] [FLAG...]\n"
             "       yoke server --join HOST:PORT [FLAG...]",
    .about = "With a job file, this is the lead: it assigns work and writes the output. It\n"
             "listens on a free loopback port unless told otherwise, and writes its address\n"
             "to OUTPUT/address. Training starts once cluster.servers servers, itself\n"
             "included, and cluster.min_workers workers have joined. Processes may start in\n"
             "any order, and join or leave later. On Ctrl-C or SIGTERM the lead saves a\n"
             "checkpoint, and any other server hands its shard over. With --resume, the lead\n"
             "takes a running job over from the servers that an earlier lead has left.",
    .examples = "  yoke server job.yaml cluster.servers=2 --listen 0.0.0.0:7700 --key job.key\n"
                "  yoke server --join node1:7700 --key job.key\n",
    .flags = YK_FLAG(LISTEN) | YK_FLAG(RESUME) | YK_FLAG(OVERWRITE) | YK_FLAG(TRACE) |
             YK_FLAG(DATA_PORT) | YK_FLAG(ADDRESS_FD) | YK_FLAG(TERM) | YK_FLAG(LACKS_CHECKPOINTS) |
             YK_JOIN_FLAGS,
    .run = run,
};
