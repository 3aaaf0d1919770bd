/* A run's checkpoints, in OUTPUT/checkpoints: adding one, keeping the last few, and finding the
 * newest that is whole. A checkpoint gets its name only once it is, and none goes before that. */
#pragma once

#include "server/checkpoint.h"

yk_status yk_archive_add(const yk_job *job, const char *job_text, const yk_checkpoint *checkpoint,
                         yk_error *err);
void yk_archive_clear(const char *output);
bool yk_archive_is_empty(const char *output);

/* Logs each damaged one that it passes over, and each setting that has changed. Fails if there are
 * only damaged ones, or if the job has changed so that it cannot go on from there. `out->snapshot`
 * is NULL if there are none. */
yk_status yk_archive_resume(const yk_job *job, yk_checkpoint *out, yk_error *err);
