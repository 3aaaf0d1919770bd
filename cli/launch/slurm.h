/* Asks Slurm about the allocation that this process is in, and builds the srun command that gives a
 * host's agent all that the job has on that node. */
#pragma once

#include "cli/process/argv.h"
#include "job/file/hosts_file.h"

/* Stands for a count of GPUs where Slurm does not allot whole GPUs: the cluster does not manage
 * them, or the job has a share of one. */
enum { YK_SLURM_UNCOUNTED = -1 };

bool yk_slurm_is_in_allocation(void);

yk_status yk_slurm_list_nodes(yk_hosts *out, yk_error *err);

/* Sets gpus[i] to the number of GPUs that the job has on the i-th host. */
yk_status yk_slurm_count_gpus(const yk_hosts *hosts, int *gpus, yk_error *err);

/* Counts the GPUs in a node's resources, as in "gpu:a100:2(IDX:0,3),nic(CNT:1)". Returns 0 only if
 * the list names no GPU and no share of one. */
int yk_slurm_gpus_in(const char *resources);

/* Adds the words that run a command on the node. The command's own words follow them. */
void yk_slurm_add_srun(const char *node, int gpus, yk_argv *out);
