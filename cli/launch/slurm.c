#include "cli/launch/slurm.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/clock.h"
#include "cli/process/children.h"

enum { MAX_LINE = 64 << 10 }; /* A line may list every node. */

#define SCONTROL(out, err, ...)                                                                    \
    run_scontrol((const char *const[]){"scontrol", __VA_ARGS__, NULL}, out, err)

bool yk_slurm_is_in_allocation(void) {
    return getenv("SLURM_JOB_NODELIST") != NULL && getenv("SLURM_JOB_ID") != NULL;
}

static yk_status run_into(const char *const *words, int fd, yk_error *err) {
    enum { TIMEOUT_MS = 60000 };
    const int streams[] = {STDIN_FILENO, fd, STDERR_FILENO};
    yk_child child = {0};
    YK_TRY(yk_child_start(&child, &(yk_child_config){words, words[0], .streams = streams}, err));
    yk_children_reap(&child, 1, yk_now_ms() + TIMEOUT_MS);
    if (yk_child_exit_status(&child) == 0) return YK_OK;
    yk_argv line = {0};
    yk_argv_add_quoted(&line, words);
    return yk_fail(err, YK_SYSTEM,
                   "check that Slurm's commands are on PATH, and that the job is still running",
                   "`%.200s` failed", line.at[0]);
}

/* `*out` reads what scontrol has printed. The caller closes it. */
static yk_status run_scontrol(const char *const *words, FILE **out, yk_error *err) {
    const int fd = memfd_create("scontrol", MFD_CLOEXEC);
    FILE *printed = fd >= 0 ? fdopen(fd, "r") : NULL;
    if (printed == NULL) {
        if (fd >= 0) close(fd);
        return yk_fail_errno(err, YK_SYSTEM, "raise `ulimit -n`", "cannot open a file");
    }
    const yk_status status = run_into(words, fd, err);
    lseek(fd, 0, SEEK_SET);
    if (status == YK_OK) *out = printed;
    else fclose(printed);
    return status;
}

/* scontrol expands a list such as gpu[01-04,07] to one name per line, which is a valid hosts
 * file. */
yk_status yk_slurm_list_nodes(yk_hosts *out, yk_error *err) {
    FILE *names = NULL;
    YK_TRY(SCONTROL(&names, err, "show", "hostnames", getenv("SLURM_JOB_NODELIST")));
    yk_short_string path = {""};
    YK_APPEND(path.text, "/proc/self/fd/%d", fileno(names));
    const yk_status status = yk_hosts_load(path.text, out, err);
    fclose(names);
    return yk_error_wrap(err, status, "the allocation's nodes");
}

static bool has_name(const char *resource, const char *name) {
    return strcspn(resource, ":(, \n") == strlen(name) &&
           strncmp(resource, name, strlen(name)) == 0;
}

/* The count is the number before "(IDX:", or the one after "(CNT:". */
static int count_of(const char *resource) {
    const char *details = resource + strcspn(resource, "(, \n");
    if (strncmp(details, "(CNT:", strlen("(CNT:")) == 0)
        return (int)yk_decimal_value(details + strlen("(CNT:"));
    const char *colon = memrchr(resource, ':', (size_t)(details - resource));
    return colon != NULL ? (int)yk_decimal_value(colon + 1) : 0;
}

static const char *next_resource(const char *resource) {
    const char *end = resource + strcspn(resource, "(, \n");
    if (*end == '(') end += strcspn(end, ")");
    end += strcspn(end, ", \n");
    return *end == ',' ? end + 1 : NULL;
}

int yk_slurm_gpus_in(const char *resources) {
    int count = 0;
    bool names_gpus = false;
    for (const char *one = resources; one != NULL; one = next_resource(one)) {
        names_gpus |= has_name(one, "gpu") || has_name(one, "shard") || has_name(one, "mps");
        if (has_name(one, "gpu")) count += count_of(one);
    }
    return count == 0 && names_gpus ? YK_SLURM_UNCOUNTED : count;
}

static void set_gpus_of(const char *node, int count, const yk_hosts *hosts, int *gpus) {
    for (size_t i = 0; i < hosts->count; i++)
        if (strcmp(hosts->at[i].name, node) == 0) gpus[i] = count;
}

/* `line` is the rest of "Nodes=gpu[1-2] CPU_IDs=0-7 Mem=800 GRES=gpu:2(IDX:0-1)". */
static yk_status read_nodes_line(char *line, const yk_hosts *hosts, int *gpus, yk_error *err) {
    const char *resources = strstr(line, " GRES=");
    if (resources == NULL) return YK_OK;
    const int count = yk_slurm_gpus_in(resources + strlen(" GRES="));
    *strchr(line, ' ') = '\0';
    if (strpbrk(line, "[,") == NULL) {
        set_gpus_of(line, count, hosts, gpus);
        return YK_OK;
    }
    FILE *names = NULL;
    YK_TRY(SCONTROL(&names, err, "show", "hostnames", line));
    for (char name[YK_MAX_HOST_NAME + 2]; fgets(name, sizeof name, names) != NULL;) {
        name[strcspn(name, "\n")] = '\0';
        set_gpus_of(name, count, hosts, gpus);
    }
    fclose(names);
    return YK_OK;
}

/* The last job of an array has the array's own id, for which scontrol shows all of its jobs. */
static yk_status read_job(const yk_hosts *hosts, int *gpus, yk_error *err) {
    const char *id = getenv("SLURM_JOB_ID");
    FILE *shown = NULL;
    YK_TRY(SCONTROL(&shown, err, "--details", "show", "job", id));
    yk_status status = YK_OK;
    bool is_this_job = false;
    for (char line[MAX_LINE]; status == YK_OK && fgets(line, sizeof line, shown) != NULL;) {
        char *text = line + strspn(line, " ");
        if (strncmp(line, "JobId=", strlen("JobId=")) == 0)
            is_this_job = yk_decimal_value(line + strlen("JobId=")) == yk_decimal_value(id);
        else if (is_this_job && strncmp(text, "Nodes=", strlen("Nodes=")) == 0)
            status = read_nodes_line(text + strlen("Nodes="), hosts, gpus, err);
    }
    fclose(shown);
    return status;
}

static yk_status does_cluster_manage_gpus(bool *out, yk_error *err) {
    FILE *config = NULL;
    YK_TRY(SCONTROL(&config, err, "show", "config"));
    *out = false;
    for (char line[MAX_LINE]; fgets(line, sizeof line, config) != NULL;) {
        const char *types = strstr(line, "= ");
        if (has_name(line, "GresTypes") && types != NULL)
            *out = yk_slurm_gpus_in(types + strlen("= ")) != 0;
    }
    fclose(config);
    return YK_OK;
}

yk_status yk_slurm_count_gpus(const yk_hosts *hosts, int *gpus, yk_error *err) {
    bool some_have_none = false, manages_gpus = true;
    for (size_t i = 0; i < hosts->count; i++) gpus[i] = YK_SLURM_UNCOUNTED;
    YK_TRY(read_job(hosts, gpus, err));
    for (size_t i = 0; i < hosts->count; i++) some_have_none |= gpus[i] == 0;
    if (some_have_none) YK_TRY(does_cluster_manage_gpus(&manages_gpus, err));
    for (size_t i = 0; i < hosts->count && !manages_gpus; i++) gpus[i] = YK_SLURM_UNCOUNTED;
    return YK_OK;
}

/* srun takes these variables as options. */
static const char *const hidden_variables[] = {
    /* sbatch sets these for the whole job or for each of its tasks. Applied to the agent's one
     * task, they would ask for more than the node has, or give it only a part of the node. */
    "SLURM_CPUS_PER_GPU", "SLURM_CPUS_PER_TASK", "SLURM_DISTRIBUTION", "SLURM_EXACT",
    "SLURM_EXCLUSIVE", "SLURM_GPU_BIND", "SLURM_GPUS", "SLURM_GPUS_PER_NODE",
    "SLURM_GPUS_PER_SOCKET", "SLURM_GPUS_PER_TASK", "SLURM_GRES", "SLURM_HINT", "SLURM_MEM_PER_CPU",
    "SLURM_MEM_PER_GPU", "SLURM_MEM_PER_NODE", "SLURM_NTASKS_PER_CORE", "SLURM_NTASKS_PER_GPU",
    "SLURM_NTASKS_PER_SOCKET", "SLURM_STEP_GRES", "SLURM_THREADS_PER_CORE", "SLURM_TRES_BIND",
    "SLURM_TRES_PER_TASK", "SRUN_CPUS_PER_TASK",
    /* These would change or redirect the streams that carry the agent's messages. */
    "SLURM_LABELIO", "SLURM_STDERRMODE", "SLURM_STDINMODE", "SLURM_STDOUTMODE",
    "SLURM_UNBUFFEREDIO"};

void yk_slurm_add_srun(const char *node, int gpus, yk_argv *out) {
    YK_ARGV_APPEND(out, "env");
    for (size_t i = 0; i < YK_COUNT(hidden_variables); i++)
        if (getenv(hidden_variables[i]) != NULL) YK_ARGV_APPEND(out, "-u", hidden_variables[i]);
    YK_ARGV_APPEND(out, "srun", "--job-name=yoke", "--nodes=1", "--ntasks=1", "--ntasks-per-node=1",
                   "--overlap", "--whole", "--mem=0", "--cpu-bind=none", "--mpi=none",
                   "--export=ALL", "--quiet");
    yk_argv_add(out, "--nodelist=%s", node);
    /* Slurm refuses a --gres or a --gpus-per-node above the count of the job's smallest node. */
    if (gpus > 0) yk_argv_add(out, "--gpus=%d", gpus);
    YK_ARGV_APPEND(out, "env");
    /* Slurm unsets this variable for a step without GPUs, which shows it those of other jobs. */
    if (gpus == 0) YK_ARGV_APPEND(out, "CUDA_VISIBLE_DEVICES=");
    /* Scripts often choose their number of loader processes by this variable. */
    const char *cpus = getenv("SLURM_CPUS_PER_TASK");
    if (cpus != NULL) yk_argv_add(out, "SLURM_CPUS_PER_TASK=%s", cpus);
}
