#include "cli/process/requeue.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "cli/process/argv.h"

static const char line_variable[] = "YOKE_SLURM_RUN";

typedef struct {
    char job[96], command[17], restarts[12];
} run_record;

static yk_path records_of(const char *folder) { return yk_path_in(folder, ".slurm-jobs"); }

static const char *variable_or(const char *name, const char *otherwise) {
    const char *value = getenv(name);
    return value != NULL && value[0] != '\0' ? value : otherwise;
}

static uint64_t hash_word(uint64_t hash, const char *word) {
    return yk_hash_bytes(hash, word, strlen(word) + 1);
}

/* The flags are left out, because they may follow the allocation and do not change the result. */
static uint64_t hash_command(const yk_arguments *arguments) {
    uint64_t hash = hash_word(0, arguments->job_path != NULL ? arguments->job_path : "");
    for (size_t i = 0; i < arguments->overrides.count; i++)
        hash = hash_word(hash, arguments->overrides.at[i]);
    for (const char *const *word = arguments->command; word != NULL && *word != NULL; word++)
        hash = hash_word(hash, *word);
    return hash;
}

static run_record parse(const char *line) {
    run_record record = {.job = ""};
    sscanf(line, "%95s %16s %11s", record.job, record.command, record.restarts);
    return record;
}

/* Gives the folder's last record, and whether any of its records is from `job`. */
static yk_status read_records(const char *folder, const char *job, run_record *last, bool *has_job,
                              yk_error *err) {
    FILE *file = fopen(records_of(folder).text, "re");
    if (file == NULL && (errno == ENOENT || errno == ENOTDIR)) return YK_OK;
    if (file == NULL)
        return yk_fail_errno(err, YK_BAD_INPUT, "choose another folder with output=FOLDER",
                             "cannot read %s", records_of(folder).text);
    for (yk_short_string line; fgets(line.text, sizeof line.text, file) != NULL;) {
        *last = parse(line.text);
        *has_job |= strcmp(last->job, job) == 0;
    }
    fclose(file);
    return YK_OK;
}

yk_status yk_requeue_choose_mode(const yk_arguments *arguments, const char *folder,
                                 yk_start_mode *mode, yk_error *err) {
    static const char remedy[] = "submit a new job, with --resume to continue the folder's run, or "
                                 "with another output=FOLDER";
    const char *id = variable_or("SLURM_JOB_ID", NULL);
    if (id == NULL) return YK_OK;
    yk_short_string line = {""};
    YK_APPEND(line.text, "%.64s/%.20s %016" PRIx64 " %.11s", variable_or("SLURM_CLUSTER_NAME", ""),
              id, hash_command(arguments), variable_or("SLURM_RESTART_COUNT", "0"));
    setenv(line_variable, line.text, 1);
    const run_record own = parse(line.text);
    if (yk_decimal_value(own.restarts) == 0) return YK_OK;

    run_record last = {.job = ""};
    bool has_job = false;
    YK_TRY(read_records(folder, own.job, &last, &has_job, err));
    if (!has_job) return YK_OK; /* The job was requeued before it had written anything. */
    if (strcmp(last.job, own.job) != 0)
        return yk_fail(err, YK_BAD_INPUT, remedy,
                       "another run has written to %s since Slurm stopped this job", folder);
    /* With equal counts, an earlier line of the batch script has used the folder in this start. */
    if (*mode == YK_RESUME || strcmp(last.restarts, own.restarts) == 0) return YK_OK;
    if (strcmp(last.command, own.command) != 0)
        return yk_fail(err, YK_BAD_INPUT, remedy,
                       "this job wrote %s with other arguments before Slurm stopped it", folder);
    yk_log("Slurm has requeued this job, so it continues its run in %s", folder);
    *mode = YK_RESUME;
    return YK_OK;
}

void yk_requeue_record_run(const char *folder) {
    const char *line = getenv(line_variable);
    const yk_path path = records_of(folder);
    const int creates = line != NULL ? O_CREAT : 0;
    const int fd = open(path.text, O_WRONLY | O_APPEND | O_CLOEXEC | creates, 0666);
    if (fd < 0 && errno == ENOENT) return;
    if (fd < 0 || dprintf(fd, "%s\n", line != NULL ? line : "-") < 0 || fsync(fd) != 0)
        yk_log("warning: cannot record this run in %s: %s", path.text, strerror(errno));
    if (fd >= 0) close(fd);
}
