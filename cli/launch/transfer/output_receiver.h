/* Maintains the output folder on the host that runs `yoke launch`. A lead that shares this disk
 * writes there itself. Otherwise the folder is a copy of what output_sender.h sends. Each round of
 * files arrives in a hidden folder and moves into place when complete, so a lost connection never
 * leaves half a checkpoint. */
#pragma once

#include "cli/launch/transfer/file_stream.h"
#include "server/output/output_folder.h"

/* Starts zeroed. */
typedef struct {
    const yk_job *job;
    const char *folder, *job_text;
    yk_start_mode mode;
    yk_short_string run; /* The run's id, which names its folder on the hosts. */
    yk_short_string key; /* The text of this launch's job key. */
    int lock_fd;
    uint64_t term; /* Of the latest lead. */

    yk_output *copy; /* NULL unless the folder is a copy. */
    /* The folder holds this run's output, and not that of a run to be overwritten. */
    bool holds_this_run;
    bool has_received_files;
    yk_file_receiver receiver;
    int64_t *kept; /* The checkpoints that this round has named. */
    size_t kept_count, kept_capacity;
    /* The checkpoints before this step are from an earlier lead, and the current one lacks them. */
    int64_t inherited_end;
} yk_output_receiver;

/* Checks, creates and locks the folder, and generates the job key. The arguments must outlive the
 * receiver. */
yk_status yk_output_receiver_open(yk_output_receiver *output, const yk_job *job,
                                  const char *job_text, yk_start_mode mode, yk_error *err);
void yk_output_receiver_close(yk_output_receiver *output, bool has_finished);

/* Begins the term of a new lead. An earlier lead that shares the folder then writes nothing more.
 */
yk_status yk_output_receiver_begin_term(yk_output_receiver *output, yk_error *err);

/* Call before the folder is offered to a new lead's host, which is to start its lead in `mode`.
 * Returns whether the folder has checkpoints that the host is not being sent. */
bool yk_output_receiver_hand_over(yk_output_receiver *output, yk_start_mode mode,
                                  bool with_checkpoints);

/* Call for each new connection to a lead that writes elsewhere. `address` is the lead's. */
yk_status yk_output_receiver_connect(yk_output_receiver *output, const char *address,
                                     yk_error *err);

bool yk_is_output_message(const yk_agent_message *message);
yk_status yk_output_receiver_handle(yk_output_receiver *output, const yk_agent_message *message,
                                    yk_error *err);

/* Flushes the copy to disk. Call it before telling the lead's host to delete the original. */
void yk_output_receiver_sync(const yk_output_receiver *output);
