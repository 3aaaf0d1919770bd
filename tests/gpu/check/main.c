/* yoke-gpu-check is a program that tests and times the CUDA backend on this host's GPUs. */
#include <getopt.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/nonblocking_console.h"
#include "tests/gpu/check/check.h"
#include "tests/gpu/check/kernel_times.h"

static const char usage[] =
    "Usage: yoke-gpu-check [--device cuda:0,1,...] [--python PATH] [--tiny]\n"
    "                      [--long] [--rows NAME,...] [--kernels JOB]\n\n"
    "Checks every operator on each GPU against a reference, trains a small job in each\n"
    "precision on all of them together, and times a larger one on the first beside\n"
    "PyTorch. Then a PyTorch model trains there through the `yoke` package, with one\n"
    "worker and with two. It prints one table within five minutes, and exits with 1 on a\n"
    "failure.\n\n"
    "  --device   the GPUs (default: all)\n"
    "  --python   an interpreter that has PyTorch (default: python3)\n"
    "  --tiny     very small jobs, to try the check itself\n"
    "  --long     instead, time whole models beside PyTorch on the first GPU, in bf16, for\n"
    "             up to ten minutes, and the native models' kernels. With --tiny, it also\n"
    "             takes --device cpu\n"
    "  --kernels  instead, time each kernel of a step of this job file on the first GPU\n"
    "  --rows     --long, for these rows alone: resnet50, resnet18, mobilenet_v2,\n"
    "             efficientnet_b0, lstm, cnn, package-resnet50, package-gpt2-lora,\n"
    "             package-bert, package-two-workers\n";

typedef struct {
    const char *device;
    const char *job;  /* Of --kernels. */
    const char *rows; /* The rows of --long: empty for all of them, and NULL without --long. */
    bool is_child, wants_help;
} choices;

static bool parse(int argc, char **argv, check *c, choices *out) {
    static const struct option options[] = {{"device", required_argument, NULL, 'd'},
                                            {"python", required_argument, NULL, 'p'},
                                            {"tiny", no_argument, NULL, 't'},
                                            {"conformance", no_argument, NULL, 'c'},
                                            {"long", no_argument, NULL, 'l'},
                                            {"rows", required_argument, NULL, 'r'},
                                            {"help", no_argument, NULL, 'h'},
                                            {"kernels", required_argument, NULL, 'k'},
                                            {0}};
    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        if (option == '?') return false;
        if (option == 'd') out->device = optarg;
        if (option == 'p') c->python = optarg;
        if (option == 'k') out->job = optarg;
        if (option == 'r') out->rows = optarg;
        if (option == 'l' && out->rows == NULL) out->rows = "";
        c->is_tiny |= option == 't';
        out->is_child |= option == 'c';
        out->wants_help |= option == 'h';
    }
    return optind == argc && (out->job == NULL || out->rows == NULL);
}

/* Returns the installed path of one of our files if it exists, or else its path in the build
 * tree. */
static yk_path find_own(const char *installed, const char *built) {
    yk_path path = yk_program_folder(), other = path;
    YK_APPEND(path.text, "/%s", installed);
    YK_APPEND(other.text, "/%s", built);
    return access(path.text, R_OK) == 0 ? path : other;
}

static yk_path find_script(const char *name) {
    const yk_path installed = yk_path_in("../share/yoke", name),
                  built = yk_path_in("yoke-gpu-check.runfiles/yoke/tests/gpu/check", name);
    return find_own(installed.text, built.text);
}

/* Finds the programs and scripts, and puts the `yoke` package first on Python's path. */
static void find_files(check *c) {
    c->self = find_own("yoke-gpu-check", "yoke-gpu-check");
    c->yoke = find_own("yoke", "../../../cli/yoke");
    c->baseline = find_script("baseline.py");
    c->package_check = find_script("package_check.py");
    c->speed = find_script("speed.py");
    char paths[2 * YK_MAX_PATH] = "";
    YK_APPEND(paths, "%s",
              find_own("../share/yoke/python", "yoke-gpu-check.runfiles/yoke/python").text);
    if (getenv("PYTHONPATH") != NULL) YK_APPEND(paths, ":%s", getenv("PYTHONPATH"));
    setenv("PYTHONPATH", paths, 1);
}

/* Replaces this process with speed.py, and so returns only on failure. */
static yk_status start_long_run(const check *c, const char *rows, yk_error *err) {
    const yk_short_string device =
        yk_devices_for_worker(&c->devices, YK_MAX(c->devices.count, 1), 0);
    const char *const argv[] = {c->python,
                                c->speed.text,
                                "--yoke",
                                c->yoke.text,
                                "--check",
                                c->self.text,
                                "--device",
                                device.text,
                                "--rows",
                                rows,
                                c->is_tiny ? "--tiny" : NULL,
                                NULL};
    yk_console_flush();
    execvp(argv[0], (char *const *)argv);
    return yk_fail_errno(err, YK_BAD_INPUT, "name an interpreter that has PyTorch with --python",
                         "cannot run %.200s", c->python);
}

static yk_status check_all(check *c, yk_error *err) {
    const char *temporary = getenv("TMPDIR");
    YK_APPEND(c->folder.text, "%s/yoke-gpu-check-XXXXXX",
              temporary != NULL && *temporary ? temporary : "/tmp");
    if (mkdtemp(c->folder.text) == NULL)
        return yk_fail_errno(err, YK_SYSTEM, "set TMPDIR", "cannot make %s", c->folder.text);

    check_conformance(c);
    if (check_training(c, err) != YK_OK) table_fail(&c->table, YK_PRECISION_FP32, TRAINING, err);
    if (check_speed(c, err) != YK_OK) table_fail(&c->table, YK_PRECISION_FP32, YOKE_SPEED, err);
    if (check_package(c, err) != YK_OK) table_fail(&c->table, YK_PRECISION_FP32, PACKAGE, err);
    yk_folder_remove(c->folder.text);
    yk_console_flush();
    table_print(&c->table, stdout);
    return YK_OK;
}

static yk_status run(check *c, const choices *chosen, yk_error *err) {
    YK_TRY(yk_devices_find(chosen->device, &c->devices, err));
    const bool allows_cpu = chosen->rows != NULL && c->is_tiny;
    if (c->devices.kind != YK_DEVICE_CUDA && !(c->devices.kind == YK_DEVICE_CPU && allows_cpu))
        return yk_fail(err, YK_BAD_INPUT, "write --device cuda:0", "%.100s is no GPU",
                       chosen->device);
    if (chosen->is_child) return check_one_device(&c->devices, err);
    if (chosen->job != NULL) return kernel_times_print(chosen->job, &c->devices, stdout, err);
    find_files(c);
    return chosen->rows != NULL ? start_long_run(c, chosen->rows, err) : check_all(c, err);
}

int main(int argc, char **argv) {
    static check c = {.python = "python3"};
    choices chosen = {.device = "cuda"};
    const bool is_valid = parse(argc, argv, &c, &chosen);
    if (!is_valid || chosen.wants_help) {
        fputs(usage, is_valid ? stdout : stderr);
        return is_valid ? 0 : 2;
    }
    yk_error err;
    yk_log_set_name("yoke-gpu-check");
    c.deadline_ms = yk_now_ms() + 1000L * CHECK_SECONDS;
    const yk_status status = run(&c, &chosen, &err);
    if (status != YK_OK) yk_log_error(&err);
    yk_console_flush();
    if (status == YK_BAD_INPUT) return 2;
    return status != YK_OK || c.table.has_failed;
}
