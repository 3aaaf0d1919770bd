/* Lets a Slurm job that has been requeued resume the run that it wrote itself, and no other.
 *
 * A run that takes an output folder over appends a line to the folder's .slurm-jobs. The line has
 * the Slurm job, a hash of the command line, and how often the job had been requeued. A run outside
 * Slurm appends a dash, if the file exists.
 *
 *     cluster/4711 9c0fd2a1b07e55d3 0
 *     -
 */
#pragma once

#include "cli/command.h"

/* Call it before starting a lead. In a requeued job, changes `*mode` to YK_RESUME if the folder's
 * last run is this command's, and fails if another run has written there since. Also puts this
 * command's line in the environment, which the lead inherits. */
yk_status yk_requeue_choose_mode(const yk_arguments *arguments, const char *folder,
                                 yk_start_mode *mode, yk_error *err);

/* Call it once the folder holds this run, and not an earlier one that is to be overwritten. */
void yk_requeue_record_run(const char *folder);
