#include "kernels/select/devices.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/arithmetic.h"
#include "base/log.h"

static const char *const kind_names[] = {"cpu", "reference", "cuda"};

static const char *past_spaces(const char *text) { return text + strspn(text, " \t"); }

static bool take_word(const char **text, const char *word) {
    if (strncasecmp(*text, word, strlen(word)) != 0) return false;
    *text = past_spaces(*text + strlen(word));
    return true;
}

/* Accepts "0,1", and also "0, cuda:1". */
static bool parse_ordinals(const char *text, yk_devices *out) {
    do {
        if (take_word(&text, kind_names[out->kind]) && !take_word(&text, ":")) return false;
        if (!isdigit((unsigned char)*text) || out->count == YK_MAX_DEVICES) return false;
        char *end = NULL;
        const long ordinal = strtol(text, &end, 10);
        out->ordinals[out->count++] = (int)YK_MIN(ordinal, INT32_MAX);
        text = past_spaces(end);
    } while (take_word(&text, ","));
    return *text == '\0';
}

/* Leaves the count at 0 for a bare "cuda". */
static yk_status parse(const char *text, yk_devices *out, yk_error *err) {
    const char *rest = past_spaces(text);
    while (out->kind < YK_DEVICE_CUDA && !take_word(&rest, kind_names[out->kind])) out->kind++;
    const bool has_kind = out->kind != YK_DEVICE_CUDA || take_word(&rest, "cuda");
    if (has_kind && *rest == '\0') {
        out->count = out->kind != YK_DEVICE_CUDA;
        return YK_OK;
    }
    if (!has_kind || out->kind == YK_DEVICE_CPU || !take_word(&rest, ":") ||
        !parse_ordinals(rest, out))
        return yk_fail(err, YK_BAD_INPUT,
                       "write cpu, cuda for every GPU, or a list of up to 32 such as cuda:0,1",
                       "no such device");
    for (size_t i = 0; i < out->count; i++)
        for (size_t earlier = 0; earlier < i; earlier++)
            if (out->ordinals[earlier] == out->ordinals[i])
                return yk_fail(err, YK_BAD_INPUT, "name each once", "%d comes twice",
                               out->ordinals[i]);
    return YK_OK;
}

typedef struct {
    yk_driver driver;
    yk_libraries libraries;
} host;

static yk_status ask_driver(yk_driver *out, yk_error *err) {
    void *driver = NULL;
    YK_TRY(yk_driver_load(&driver, err));
    return yk_driver_query(driver, out, err);
}

static yk_status inspect_host(host *out, yk_error *err) {
    /* NCCL connects only the GPUs of one process, so keep it off the network. */
    setenv("NCCL_SOCKET_IFNAME", "lo", 0);
    setenv("NCCL_IB_DISABLE", "1", 0);
    setenv("NCCL_RAS_ENABLE", "0", 0);
    YK_TRY(ask_driver(&out->driver, err));
    yk_libraries_find(&out->libraries);
    return YK_OK;
}

static yk_status fail_no_such_gpu(const yk_driver *driver, int ordinal, yk_error *err) {
    yk_error_set(err, "", "there is no cuda:%d", ordinal);
    YK_APPEND(err->remedy, "choose from");
    for (size_t i = 0; i < driver->count; i++)
        YK_APPEND(err->remedy, "%s cuda:%zu (%s)", i > 0 ? "," : "", i, driver->gpus[i].name);
    return YK_BAD_INPUT;
}

/* A bare "cuda" becomes every GPU. */
static yk_status match_ordinals(const yk_driver *driver, yk_devices *devices, yk_error *err) {
    for (const int *i = devices->ordinals; i < devices->ordinals + devices->count; i++)
        if ((size_t)*i >= driver->count) return fail_no_such_gpu(driver, *i, err);
    if (devices->count == 0)
        for (; devices->count < driver->count; devices->count++)
            devices->ordinals[devices->count] = (int)devices->count;
    return YK_OK;
}

static yk_status choose_libraries(const host *h, yk_devices *devices, yk_error *err) {
    yk_gpu_set set = {0};
    for (const int *i = devices->ordinals; i < devices->ordinals + devices->count; i++)
        YK_TRY(yk_gpu_set_add(&set, &h->driver.gpus[*i], h->driver.version, &h->libraries, err));
    devices->cuda = set.libraries;
    return YK_OK;
}

static yk_status find_named(const char *text, yk_devices *out, yk_error *err) {
    host h;
    YK_TRY(parse(text, out, err));
    if (out->kind != YK_DEVICE_CUDA) return YK_OK;
    YK_TRY(inspect_host(&h, err));
    YK_TRY(match_ordinals(&h.driver, out, err));
    return choose_libraries(&h, out, err);
}

static void find_default(yk_devices *out) {
    host h;
    yk_error why;
    const yk_status status = inspect_host(&h, &why);
    if (status == YK_SYSTEM) yk_log("warning: using no GPU: %s; %s", why.cause, why.remedy);
    for (size_t i = 0; status == YK_OK && i < h.driver.count; i++) {
        out->ordinals[out->count++] = (int)i;
        if (choose_libraries(&h, out, &why) == YK_OK) continue;
        yk_log("warning: not using cuda:%zu: %s; %s", i, why.cause, why.remedy);
        out->count--;
    }
    if (out->count > 0) out->kind = YK_DEVICE_CUDA;
    else *out = (yk_devices){YK_DEVICE_CPU, .count = 1};
}

yk_status yk_devices_find(const char *text, yk_devices *out, yk_error *err) {
    *out = (yk_devices){0};
    if (text == NULL) find_default(out);
    if (text == NULL || find_named(text, out, err) == YK_OK) return YK_OK;
    return yk_error_wrap(err, YK_BAD_INPUT, "--device %.100s", text);
}

static yk_status list_named(const char *text, yk_devices *out, yk_error *err) {
    yk_driver driver;
    YK_TRY(parse(text, out, err));
    if (out->kind != YK_DEVICE_CUDA) return YK_OK;
    YK_TRY(ask_driver(&driver, err));
    return match_ordinals(&driver, out, err);
}

yk_status yk_devices_list(const char *text, yk_devices *out, yk_error *err) {
    *out = (yk_devices){0};
    const yk_status status = list_named(text != NULL ? text : "cuda", out, err);
    if (status == YK_OK) return YK_OK;
    if (text != NULL) return yk_error_wrap(err, YK_BAD_INPUT, "--device %.100s", text);
    if (status == YK_SYSTEM) yk_log("warning: using no GPU: %s; %s", err->cause, err->remedy);
    *out = (yk_devices){YK_DEVICE_CPU, .count = 1};
    return YK_OK;
}

yk_short_string yk_devices_for_worker(const yk_devices *devices, size_t workers, size_t index) {
    yk_short_string text = {""};
    YK_APPEND(text.text, "%s", kind_names[devices->kind]);
    const yk_range own = devices->count >= workers ? yk_range_part(devices->count, workers, index)
                                                   : (yk_range){index % devices->count, 1};
    for (size_t i = 0; devices->kind != YK_DEVICE_CPU && i < own.count; i++)
        YK_APPEND(text.text, "%c%d", i == 0 ? ':' : ',', devices->ordinals[own.first + i]);
    return text;
}
