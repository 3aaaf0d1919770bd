/* The weights that `eval` and `predict` are given. */
#pragma once

#include "cli/flags.h"

/* Resolves --weights. If the run that saved them left its job.yaml beside them, and `job` prepares
 * samples in another way, that is a warning. */
yk_status yk_trained_weights(const yk_arguments *arguments, const yk_job *job, yk_path *out,
                             yk_error *err);
