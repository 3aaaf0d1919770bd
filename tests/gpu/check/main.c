/* yoke-gpu-check: proves the CUDA backend on the cards of this host. */
#include <getopt.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/console.h"
#include "base/log.h"
#include "tests/gpu/check/check.h"

static const char usage[] =
    "Usage: yoke-gpu-check [--device cuda:0,1,...] [--python PATH] [--tiny]\n\n"
    "Checks every operator on each GPU against a reference, trains a small job in each\n"
    "precision on all of them together, and times a larger one on the first beside\n"
    "PyTorch. Then a PyTorch model trains there through the `yoke` package. It prints\n"
    "one table within five minutes, and exits with 1 on a failure.\n\n"
    "  --device   the GPUs (default: all)\n"
    "  --python   an interpreter that has PyTorch (default: python3)\n"
    "  --tiny     very small jobs, to try the check itself\n";

typedef struct {
    const char *device;
    bool is_child, wants_help;
} choices;

static bool parse(int count, char **words, check *c, choices *out) {
    static const struct option options[] = {
        {"device", required_argument, NULL, 'd'}, {"python", required_argument, NULL, 'p'},
        {"tiny", no_argument, NULL, 't'},         {"conformance", no_argument, NULL, 'c'},
        {"help", no_argument, NULL, 'h'},         {0}};
    for (int option; (option = getopt_long(count, words, "h", options, NULL)) != -1;) {
        if (option == '?') return false;
        if (option == 'd') out->device = optarg;
        if (option == 'p') c->python = optarg;
        c->is_tiny |= option == 't';
        out->is_child |= option == 'c';
        out->wants_help |= option == 'h';
    }
    return optind == count;
}

/* A file of ours, where it is installed or else where it is built. */
static yk_path find_own(const char *installed, const char *built) {
    yk_path path = yk_program_folder(), other = path;
    YK_APPEND(path.text, "/%s", installed);
    YK_APPEND(other.text, "/%s", built);
    return access(path.text, R_OK) == 0 ? path : other;
}

static yk_status check_all(check *c, yk_error *err) {
    const char *temporary = getenv("TMPDIR");
    c->self = find_own("yoke-gpu-check", "yoke-gpu-check");
    c->yoke = find_own("yoke", "../../../cli/yoke");
    c->peer =
        find_own("../share/yoke/peer.py", "yoke-gpu-check.runfiles/yoke/tests/gpu/check/peer.py");
    c->bridge = find_own("../share/yoke/bridge.py",
                         "yoke-gpu-check.runfiles/yoke/tests/gpu/check/bridge.py");
    c->package = find_own("../share/yoke/python", "yoke-gpu-check.runfiles/yoke/python");
    YK_APPEND(c->folder.text, "%s/yoke-gpu-check-XXXXXX",
              temporary != NULL && *temporary ? temporary : "/tmp");
    if (mkdtemp(c->folder.text) == NULL)
        return yk_fail_errno(err, YK_SYSTEM, "set TMPDIR", "cannot make %s", c->folder.text);

    check_conformance(c);
    if (check_training(c, err) != YK_OK) table_fail(&c->table, YK_PRECISION_FP32, TRAINING, err);
    if (check_speed(c, err) != YK_OK) table_fail(&c->table, YK_PRECISION_FP32, YOKE_SPEED, err);
    if (check_bridge(c, err) != YK_OK) table_fail(&c->table, YK_PRECISION_FP32, BRIDGE, err);
    yk_folder_remove(c->folder.text);
    yk_console_flush();
    table_print(&c->table, stdout);
    return YK_OK;
}

static yk_status run(check *c, const choices *chosen, yk_error *err) {
    YK_TRY(yk_devices_find(chosen->device, &c->devices, err));
    if (c->devices.kind != YK_DEVICE_CUDA)
        return yk_fail(err, YK_BAD_INPUT, "write --device cuda:0", "%.100s is no GPU",
                       chosen->device);
    return chosen->is_child ? check_one_card(&c->devices, err) : check_all(c, err);
}

int main(int count, char **words) {
    static check c = {.python = "python3"};
    choices chosen = {.device = "cuda"};
    const bool makes_sense = parse(count, words, &c, &chosen);
    if (!makes_sense || chosen.wants_help) {
        fputs(usage, makes_sense ? stdout : stderr);
        return makes_sense ? 0 : 2;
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
