#include "cli/launch/transfer/output_receiver.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"
#include "cli/launch/protocol/host_config.h"
#include "cli/launch/transfer/output_sender.h"
#include "cli/process/requeue.h"
#include "proto/transport/job_key.h"
#include "server/checkpoint/retention.h"
#include "server/output/term_file.h"

static const char other_folder_remedy[] = "choose another folder with output=FOLDER";

static yk_path incoming_folder(const yk_output_receiver *output) {
    return yk_path_in(output->folder, ".arriving");
}

/* The lock file also stores the run's id. */
static yk_status lock(yk_output_receiver *output, yk_error *err) {
    enum { NAME_BYTES = 16 };
    const yk_path path = yk_path_in(output->folder, ".launch");
    const int fd = open(path.text, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (fd < 0)
        return yk_fail_errno(err, YK_BAD_INPUT, other_folder_remedy, "cannot create %s", path.text);
    if (flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        close(fd);
        return yk_fail(err, YK_BAD_INPUT, other_folder_remedy, "a running job is writing to %s",
                       output->folder);
    }
    output->lock_fd = fd;
    if (output->mode == YK_RESUME && pread(fd, output->run.text, NAME_BYTES, 0) == NAME_BYTES &&
        strspn(output->run.text, "0123456789abcdef") == NAME_BYTES)
        return YK_OK;
    const double now = yk_unix_seconds();
    output->run = (yk_short_string){""};
    YK_APPEND(output->run.text, "%016" PRIx64, yk_hash_bytes((uint64_t)getpid(), &now, sizeof now));
    return yk_file_write(fd, path.text, (yk_bytes){(uint8_t *)output->run.text, NAME_BYTES}, err);
}

static yk_status make_key(yk_output_receiver *output, yk_error *err) {
    const yk_path path = yk_path_in(output->folder, YK_KEY_NAME);
    yk_bytes file;
    unlink(path.text);
    YK_TRY(yk_job_key_generate(path.text, err));
    YK_TRY(yk_file_map(path.text, &file, err));
    YK_APPEND(output->key.text, "%.*s", (int)file.size, (const char *)file.data);
    yk_file_unmap(&file);
    return YK_OK;
}

yk_status yk_output_receiver_open(yk_output_receiver *output, const yk_job *job,
                                  const char *job_text, yk_start_mode mode, yk_error *err) {
    const char *folder = job->output;
    *output = (yk_output_receiver){job,
                                   folder,
                                   job_text,
                                   mode,
                                   .term = yk_term_file_read(folder),
                                   .holds_this_run = mode == YK_RESUME};
    YK_TRY(yk_output_check(folder, mode, err));
    YK_TRY(yk_folder_make(folder, err));
    YK_TRY(lock(output, err));
    return make_key(output, err);
}

void yk_output_receiver_close(yk_output_receiver *output, bool has_finished) {
    yk_file_receiver_clear(&output->receiver);
    yk_output_close(output->copy, has_finished);
    yk_free(output->kept);
    if (output->lock_fd <= 0) return;
    yk_folder_remove(incoming_folder(output).text);
    unlink(yk_path_in(output->folder, YK_KEY_NAME).text);
    close(output->lock_fd);
}

static yk_status write_line(const yk_output_receiver *output, const char *name, const char *text,
                            const char *ending, yk_error *err) {
    const yk_bytes pieces[] = {{(const uint8_t *)text, strlen(text)},
                               {(const uint8_t *)ending, strlen(ending)}};
    return yk_file_replace(yk_path_in(output->folder, name).text, pieces, 2, err);
}

yk_status yk_output_receiver_begin_term(yk_output_receiver *output, yk_error *err) {
    return yk_term_file_write(output->folder, ++output->term, err);
}

bool yk_output_receiver_hand_over(yk_output_receiver *output, yk_start_mode mode,
                                  bool with_checkpoints) {
    if (output->copy == NULL && mode == YK_RESUME) { /* The earlier lead wrote here itself. */
        output->mode = YK_RESUME;
        output->holds_this_run = true;
    }
    output->inherited_end =
        output->holds_this_run && !with_checkpoints ? yk_retention_newest(output->folder) + 1 : 0;
    return output->inherited_end > 0;
}

/* The copy outranks every lead, since a lead that writes here itself is never sent to it. */
yk_status yk_output_receiver_connect(yk_output_receiver *output, const char *address,
                                     yk_error *err) {
    yk_file_receiver_clear(&output->receiver);
    yk_folder_remove(incoming_folder(output).text);
    output->kept_count = 0;
    if (output->copy != NULL) return write_line(output, "address", address, "\n", err);
    return yk_output_open(output->folder, output->mode, UINT64_MAX, output->job_text, address,
                          &output->copy, err);
}

static bool is_kept(const yk_output_receiver *output, int64_t step) {
    for (size_t i = 0; i < output->kept_count; i++)
        if (output->kept[i] == step) return true;
    return false;
}

static yk_path checkpoint_in(const char *folder, const char *name) {
    yk_path path = yk_path_in(folder, name);
    *strrchr(path.text, '/') = '\0';
    return path;
}

/* Only the lead knows the settings that a script has brought. Each checkpoint records them. */
static yk_status copy_job_file(const yk_output_receiver *output, const yk_manifest *files,
                               yk_error *err) {
    yk_status status = YK_OK;
    for (const yk_manifest_entry *file = files->at; file < files->at + files->count; file++) {
        const int64_t step = yk_checkpoint_of(file->name);
        if (step < 0 || !is_kept(output, step) || strcmp(basename(file->name), "job.yaml") != 0)
            continue;
        yk_bytes text;
        YK_TRY(yk_file_map(yk_path_in(output->folder, file->name).text, &text, err));
        status = yk_file_replace(yk_path_in(output->folder, "job.yaml").text, &text, 1, err);
        yk_file_unmap(&text);
    }
    return status;
}

/* A checkpoint's folder moves as a whole, when its first file comes up. Checkpoints left over from
 * an unfinished round are not moved. */
static yk_status move_in(const yk_output_receiver *output, const yk_manifest_entry *file,
                         yk_error *err) {
    const int64_t step = yk_checkpoint_of(file->name);
    if (access(file->path, F_OK) != 0 || (step >= 0 && !is_kept(output, step))) return YK_OK;
    yk_path from = yk_path_in(incoming_folder(output).text, file->name),
            to = yk_path_in(output->folder, file->name);
    if (step >= 0) {
        from = checkpoint_in(incoming_folder(output).text, file->name);
        to = checkpoint_in(output->folder, file->name);
        yk_folder_remove(to.text);
    }
    yk_path parent = to;
    *strrchr(parent.text, '/') = '\0';
    YK_TRY(yk_folder_make(parent.text, err));
    yk_output_remove_superseded(output->copy, file->name);
    if (rename(from.text, to.text) == 0) return YK_OK;
    return yk_fail_errno(err, YK_SYSTEM, other_folder_remedy, "cannot write %s", to.text);
}

static yk_status remove_old_checkpoints(const yk_output_receiver *output, bool has_new_one,
                                        yk_manifest *files, yk_error *err) {
    if (output->kept_count == 0) return YK_OK;
    YK_TRY(yk_manifest_walk(files, output->folder, yk_output_sender_skips, SIZE_MAX, err));
    for (size_t i = 0; i < files->count; i++) {
        const int64_t step = yk_checkpoint_of(files->at[i].name);
        if (step >= output->inherited_end && !is_kept(output, step))
            yk_folder_remove(checkpoint_in(output->folder, files->at[i].name).text);
    }
    if (output->inherited_end > 0 && has_new_one) yk_retention_prune(output->job);
    return YK_OK;
}

static yk_status end_round(yk_output_receiver *output, yk_manifest *files, yk_error *err) {
    YK_TRY(yk_manifest_walk(files, incoming_folder(output).text, yk_output_sender_skips, SIZE_MAX,
                            err));
    if (files->count > 0 && !output->holds_this_run) YK_TRY(yk_output_take_over(output->copy, err));
    else if (files->count > 0 && !output->job->awaits_script)
        YK_TRY(write_line(output, "job.yaml", output->job_text, "", err));
    output->holds_this_run |= files->count > 0;
    if (files->count > 0 && !output->has_received_files) yk_requeue_record_run(output->folder);
    output->has_received_files |= files->count > 0;
    for (size_t i = 0; i < files->count; i++) YK_TRY(move_in(output, &files->at[i], err));
    yk_folder_remove(incoming_folder(output).text);
    if (output->job->awaits_script) YK_TRY(copy_job_file(output, files, err));
    const bool has_checkpoint = yk_newest_checkpoint(files) >= 0;
    yk_manifest_clear(files);
    return remove_old_checkpoints(output, has_checkpoint, files, err);
}

bool yk_is_output_message(const yk_agent_message *message) {
    return yk_is_file_message(message) || yk_agent_message_is(message, "checkpoint") ||
           yk_agent_message_is(message, "round_done");
}

yk_status yk_output_receiver_handle(yk_output_receiver *output, const yk_agent_message *message,
                                    yk_error *err) {
    if (output->copy == NULL) return YK_OK;
    if (yk_is_file_message(message))
        return yk_file_receiver_handle(&output->receiver, message, incoming_folder(output).text,
                                       output->folder, err);
    if (yk_agent_message_is(message, "checkpoint")) {
        YK_TRY(yk_grow(&output->kept, sizeof *output->kept, output->kept_count,
                       &output->kept_capacity, err));
        output->kept[output->kept_count++] = yk_decimal_value(message->at[1]);
        return YK_OK;
    }
    yk_manifest files = {0};
    const yk_status status = end_round(output, &files, err);
    yk_manifest_clear(&files);
    output->kept_count = 0;
    return status;
}

void yk_output_receiver_sync(const yk_output_receiver *output) {
    yk_manifest files = {0};
    yk_error ignored;
    if (output->copy != NULL) yk_manifest_walk(&files, output->folder, NULL, SIZE_MAX, &ignored);
    for (size_t i = 0; i < files.count; i++) {
        const int fd = open(files.at[i].path, O_RDONLY | O_CLOEXEC);
        if (fd < 0) continue;
        fsync(fd);
        close(fd);
    }
    yk_manifest_clear(&files);
}
