/* A run's output folder. It is locked while the run lasts, and an earlier run in it is kept. */
#pragma once

#include "server/lead/lead.h"

typedef struct yk_output yk_output;

/* Fails if a job is running in the folder, or if it holds an earlier run and `overwrite` is not
 * set. Changes nothing. */
yk_status yk_output_check(const char *folder, bool overwrite, yk_error *err);

/* Checks, creates and locks the folder, and writes address. An earlier run stays whole until this
 * one has a step to record; its model is then set aside as model.previous.safetensors. `job_text`
 * must outlive the output. */
yk_status yk_output_open(const char *folder, bool overwrite, const char *job_text,
                         const char *address, yk_output **out, yk_error *err);

/* Removes address and, after a good finish, the model that was set aside. Accepts NULL. */
void yk_output_close(yk_output *output, bool has_finished);

/* Adds a line to metrics.jsonl, unbuffered. */
yk_status yk_output_record(yk_output *output, const yk_record *record, double unix_seconds,
                           yk_error *err);

const char *yk_output_model_path(const yk_output *output);
