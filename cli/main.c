/* The yoke program: finds the command, runs it, and turns its status into an exit status. */
#include <fcntl.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/log.h"
#include "base/nonblocking_console.h"
#include "base/release.h"
#include "base/resource_limits.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/process/children.h"
#include "cli/process/signals.h"
#include "proto/transport/job_key.h"

static const yk_command_def *const commands[] = {
    &yk_train_command,   &yk_launch_command, &yk_server_command,  &yk_worker_command,
    &yk_status_command,  &yk_eval_command,   &yk_predict_command, &yk_plan_command,
    &yk_find_lr_command, &yk_bench_command,  &yk_keygen_command,  &yk_doctor_command,
    &yk_agent_command};

static void print_overview(FILE *out) {
    fputs("Yoke trains one model on many processes, and gives the same answer on any number.\n\n"
          "Usage: yoke COMMAND [ARGUMENT...]\n\nCommands:\n",
          out);
    for (size_t i = 0; i < YK_COUNT(commands); i++)
        if (commands[i]->summary != NULL)
            fprintf(out, "  %-8s %s\n", commands[i]->name, commands[i]->summary);
    fputs("\nExamples:\n"
          "  yoke train examples/fashion-mnist.yaml --workers 2\n"
          "  yoke train --help\n\n"
          "Exit status: 0 finished; 2 bad flags, job file or data; 1 any other failure;\n"
          "128 + n after signal n.\n",
          out);
}

static void print_help(const yk_command_def *command) {
    printf("Usage: %s\n\n%s\n\nFlags:\n", command->usage, command->about);
    yk_flags_print(command->flags | YK_FLAG(HELP), stdout);
    printf("\nExamples:\n%s", command->examples);
}

static yk_status find_command(const char *name, const yk_command_def **out, yk_error *err) {
    for (size_t i = 0; i < YK_COUNT(commands); i++) {
        *out = commands[i];
        if (strcmp(name, commands[i]->name) == 0) return YK_OK;
    }
    yk_error_set(err, "see `yoke --help`", "there is no command \"%.100s\"", name);
    for (size_t i = 0; i < YK_COUNT(commands); i++)
        if (yk_edit_distance(name, commands[i]->name) <= 2)
            yk_error_set_remedy(err, "did you mean `yoke %s`?", commands[i]->name);
    return YK_BAD_INPUT;
}

/* Reports a failure, and returns the exit status for it. */
static int report(yk_status status, const yk_error *err, bool is_supervised) {
    if (yk_signal_caught() == 0) {
        if (getenv("YOKE_SUPERVISED") == NULL || !yk_log_is_failure_logged()) yk_log_error(err);
        return status == YK_BAD_INPUT ? 2 : 1;
    }
    if (!is_supervised) yk_log("interrupted");
    return 128 + yk_signal_caught();
}

static yk_status run(char *const *words, yk_arguments *arguments, int *exit_status, yk_error *err) {
    const bool asks_help = strcmp(words[0], "help") == 0 || strcmp(words[0], "--help") == 0 ||
                           strcmp(words[0], "-h") == 0;
    if (strcmp(words[0], "--version") == 0) {
        printf("yoke %s\n", yk_release);
        return YK_OK;
    }
    if (asks_help && *++words == NULL) {
        print_overview(stdout);
        return YK_OK;
    }
    const yk_command_def *command = NULL;
    YK_TRY(find_command(words[0], &command, err));
    YK_TRY(yk_arguments_parse(words + 1, command->name, command->flags | YK_FLAG(HELP), arguments,
                              err));
    if (asks_help || arguments->text[YK_FLAG_HELP] != NULL) {
        print_help(command);
        return YK_OK;
    }
    /* The key is checked here so that `train` reports a bad key once, not once per process. */
    if (command->flags & YK_FLAG(KEY))
        YK_TRY(yk_job_key_find(arguments->text[YK_FLAG_KEY], &(yk_job_key){0}, err));
    return command->run(arguments, exit_status, err);
}

/* Opens /dev/null on any standard stream that is closed. Otherwise the first file or socket that we
 * open would take its descriptor and receive our messages. */
static void open_standard_streams(void) {
    int fd = 0;
    while (fd >= 0 && fd <= STDERR_FILENO) fd = open("/dev/null", O_RDWR);
    if (fd >= 0) close(fd);
}

/* ZeroMQ allocates every frame that it receives. By default the C library would give that memory
 * back to the system each step, and take a page fault for each page of it in the next. */
static void keep_freed_memory(void) {
    mallopt(M_MMAP_THRESHOLD, 8 << 20);
    mallopt(M_TRIM_THRESHOLD, 32 << 20);
}

/* Only this account may read the weights, checkpoints and metrics. A user's command keeps the
 * user's own umask. */
static void create_files_privately(void) {
    const mode_t others = S_IRWXG | S_IRWXO, users_mask = umask(others);
    umask(users_mask | others);
    yk_children_set_umask(users_mask);
}

int main(int count, char **words) {
    if (count < 2) {
        print_overview(stderr);
        return 2;
    }
    open_standard_streams();
    create_files_privately();
    keep_freed_memory();
    yk_raise_open_file_limit();
    yk_arguments arguments = {0};
    yk_error err;
    int exit_status = 0;
    const yk_status status = run(words + 1, &arguments, &exit_status, &err);
    if (status != YK_OK) exit_status = report(status, &err, yk_is_supervised(&arguments));
    yk_console_flush();
    return exit_status;
}
