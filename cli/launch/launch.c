/* `yoke launch`: trains on several hosts. It checks the input first, so that a mistake is reported
 * once and not by every host.
 *
 *     on the launcher                                     on each host
 *     job_controller, host_pool, agent_connection  <--->  agent, host_processes
 *     input_sender           --- data and scripts ---->   input_cache
 *     output_receiver        <-- the lead's output ----   output_sender
 */
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "cli/command.h"
#include "cli/launch/job_controller.h"
#include "cli/launch/transfer/input_sender.h"
#include "cli/process/command_lines.h"
#include "cli/process/requeue.h"
#include "cli/process/signals.h"
#include "job/file/load.h"

typedef struct {
    const yk_arguments *arguments;
    yk_job job;
    char *job_text;
    yk_start_mode mode;
    yk_remote_shell *shell;
} launch;

/* A host's line may override only the data's location. Any other setting would make its worker
 * compute something different from the others. */
static yk_status check_line(const launch *l, const yk_host *host, yk_error *err) {
    yk_job own;
    yk_job_difference difference;
    if (host->workers > 0 && l->arguments->command == NULL)
        return yk_fail(err, YK_BAD_INPUT, "leave it out: Yoke's own worker drives all the devices",
                       "`workers` is only for a command");
    YK_TRY(yk_job_parse_resolved(l->job_text, (yk_overrides){host->data, host->data_count}, &own,
                                 err));
    for (size_t cursor = 0; yk_job_next_difference(&l->job, &own, &cursor, &difference);) {
        bool is_location = strcmp(difference.key, "data.format") == 0;
        for (size_t i = 0; i < YK_INPUT_COUNT; i++)
            is_location |= strcmp(difference.key, yk_job_input(&own, i).key) == 0;
        if (!is_location)
            return yk_fail(err, YK_BAD_INPUT, "set it in the job",
                           "a host can only say where its data is, and not `%s`", difference.key);
    }
    return YK_OK;
}

static yk_status check_input(launch *l, yk_error *err) {
    YK_TRY(yk_job_of(l->arguments, &l->job, err));
    YK_TRY(yk_start_mode_of(l->arguments, &l->mode, err));
    YK_TRY(yk_requeue_choose_mode(l->arguments, l->job.output, &l->mode, err));
    const bool is_external = l->job.model.name == YK_MODEL_EXTERNAL;
    if (is_external && l->arguments->command == NULL)
        return yk_fail(err, YK_BAD_INPUT, "give the workers' command, as in `-- python train.py`",
                       "the job's model is `external`, and no command brings one");
    if (!is_external && l->arguments->command != NULL)
        return yk_fail(err, YK_BAD_INPUT,
                       "write `model: {name: external}` and `data: {format: external}`",
                       "a command brings its own model and data, and the job names others");
    YK_TRY(yk_job_write(&l->job, &l->job_text, err));
    YK_TRY(yk_remote_shell_open(l->arguments, false, &l->shell, err));
    const yk_hosts *hosts = &l->shell->hosts;
    for (const yk_host *host = hosts->at; host < hosts->at + hosts->count; host++)
        YK_TRY(yk_error_wrap(err, check_line(l, host, err), "%s", host->name));
    return YK_OK;
}

static void print_command(const char *indent, const char *const *command) {
    yk_argv line = {0};
    yk_argv_add_quoted(&line, command);
    if (line.count > 0) printf("%s%s\n", indent, line.at[0]);
}

static void print_server(const launch *l, const yk_process_options *options, const yk_host *host,
                         bool leads) {
    yk_argv more = {0}, lead = {0}, command = {0};
    size_t servers = 0, workers = 0;
    for (size_t i = 0; i < l->shell->hosts.count; i++) {
        servers += l->shell->hosts.at[i].serves;
        workers += l->shell->hosts.at[i].works;
    }
    yk_command_line_add_start(&more, l->arguments, l->mode, servers, workers);
    yk_command_line_add_flag(&more, YK_FLAG_TERM, "TERM");
    yk_command_line_lead(options, more.at, &lead);
    if (leads) print_command("    ", lead.at);
    yk_command_line_server(options, yk_server_name(host->name).text, "LEAD:PORT", &command);
    print_command("    ", command.at);
}

static void print_worker(const launch *l, const yk_process_options *options, const yk_host *host) {
    yk_argv arguments = {0}, command = {0};
    yk_host_config_arguments(l->arguments, host, &arguments);
    if (l->arguments->command == NULL) {
        yk_command_line_worker(options, yk_member_name(host->name).text, "LEAD:PORT", arguments.at,
                               &command);
        print_command("    ", command.at);
        return;
    }
    const char *const *word = arguments.at;
    while (*word != NULL && strcmp(*word++, "--") != 0) continue;
    printf("    YOKE_JOIN=LEAD:PORT YOKE_KEY_FILE=%s YOKE_DEVICE=EACH_DEVICE", options->key);
    print_command(" ", word);
}

static void print_commands(const launch *l) {
    const yk_hosts *hosts = &l->shell->hosts;
    const yk_process_options options = {.job = "FOLDER/job.yaml",
                                        .output = "OUTPUT",
                                        .listen = "ADDRESS:PORT",
                                        .server_listen = "ADDRESS:PORT+1",
                                        .key = "FOLDER/key"};
    bool has_lead = false;
    puts("# Words in capitals are filled in on the hosts. Each host's agent runs the indented "
         "commands.");
    for (const yk_host *host = hosts->at; host < hosts->at + hosts->count; host++) {
        yk_argv command = {0};
        yk_remote_shell_command(l->shell, host, &command);
        printf("\n# %s\n", host->name);
        print_command("", command.at);
        if (host->serves) print_server(l, &options, host, !has_lead);
        if (host->works) print_worker(l, &options, host);
        has_lead |= host->serves;
    }
}

static yk_status run_job(const launch *l, int *exit_status, yk_error *err) {
    yk_output_receiver output;
    yk_signals_catch();
    yk_status status = yk_output_receiver_open(&output, &l->job, l->job_text, l->mode, err);
    if (status == YK_OK)
        status = yk_job_controller_run(l->arguments, &l->job, l->shell, &output, exit_status, err);
    yk_output_receiver_close(&output, status == YK_OK && *exit_status == 0);
    return status;
}

static yk_status run(const yk_arguments *arguments, int *exit_status, yk_error *err) {
    launch l = {.arguments = arguments};
    yk_status status = check_input(&l, err);
    if (status == YK_OK && arguments->text[YK_FLAG_DRY_RUN] != NULL) print_commands(&l);
    else if (status == YK_OK) status = run_job(&l, exit_status, err);
    yk_remote_shell_destroy(l.shell);
    yk_free(l.job_text);
    return status;
}

const yk_command_def yk_launch_command = {
    .name = "launch",
    .summary = "train on several hosts, over ssh or inside Slurm",
    .usage = "yoke launch JOB [KEY=VALUE...] --hosts FILE [FLAG...]\n"
             "       yoke launch [JOB] [KEY=VALUE...] --hosts FILE [FLAG...] -- COMMAND...",
    .about = "Checks the hosts, copies Yoke, the job, its data and a new key to them, and\n"
             "starts a server and workers on each. It needs no root and no shared disk. A\n"
             "dead process is restarted, the lead moves if its host is lost, and a host that\n"
             "comes back rejoins. The output folder is kept up to date here. Ctrl-C saves a\n"
             "checkpoint. A COMMAND runs once for each GPU, in a copy of this folder. Inside a\n"
             "Slurm allocation, --hosts may be left out.",
    .examples = "  yoke launch job.yaml --hosts hosts.txt\n"
                "  yoke launch --hosts hosts.txt --resume -- python train.py\n",
    .flags = YK_FLAG(HOSTS) | YK_FLAG(PORTS) | YK_FLAG(SSH_CONFIG) | YK_FLAG(DRY_RUN) |
             YK_FLAG(RESUME) | YK_FLAG(OVERWRITE) | YK_FLAG(TRACE) | YK_FLAG(COMMAND) |
             YK_ENGINE_FLAGS,
    .run = run,
};
