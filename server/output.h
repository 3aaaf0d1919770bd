/* A run's output folder. It is locked while the run lasts, and an earlier run in it is kept. */
#pragma once

#include "server/lead/lead.h"

typedef struct yk_output yk_output;

/* Fails if the folder holds an earlier run's results and `overwrite` is not set. Changes nothing.
 */
yk_status yk_output_check(const char *folder, bool overwrite, yk_error *err);

/* Checks, creates and locks the folder, and writes job.yaml and address. An earlier run's metrics
 * stay until this run has a line to write, and its model until this run has a new one. */
yk_status yk_output_open(const char *folder, bool overwrite, const char *job_text,
                         const char *address, yk_output **out, yk_error *err);
void yk_output_close(yk_output *output); /* Removes address. Accepts NULL. */

/* Adds a line to metrics.jsonl, unbuffered. */
yk_status yk_output_record(yk_output *output, const yk_record *record, double unix_seconds,
                           yk_error *err);

const char *yk_output_model_path(const yk_output *output);
