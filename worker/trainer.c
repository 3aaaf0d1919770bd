#include "worker/trainer.h"

#include <string.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/resource_limits.h"
#include "job/file/load.h"

typedef struct {
    yk_client *client;
    yk_job job;
    yk_workload *workload;
    yk_engine *engine;
    yk_interrupt interrupt; /* The caller's. */
} trainer;

/* A worker may override only paths. Any other key would make it compute differently from the other
 * workers. */
static yk_status check_overrides(yk_overrides overrides, yk_error *err) {
    static const char *const paths[] = {"data.train", "data.valid",
                                        "data.format=", "model.weights="};
    for (size_t i = 0; i < overrides.count; i++) {
        bool is_path = false;
        for (size_t p = 0; p < YK_COUNT(paths); p++)
            is_path |= strncmp(overrides.at[i], paths[p], strlen(paths[p])) == 0;
        if (!is_path)
            return yk_fail(err, YK_BAD_INPUT, "give that setting to the lead",
                           "a worker can only say where its files are (data.train, data.valid, "
                           "data.format, model.weights), and not \"%.200s\"",
                           overrides.at[i]);
    }
    return YK_OK;
}

/* A worker that waits for its device must still notice that the job has ended. */
static int must_stop(void *context) {
    const trainer *t = context;
    yk_error ignored;
    return yk_check_interrupt(t->interrupt, &ignored) != YK_OK ||
           (t->client != NULL && yk_client_check(t->client, &ignored) != YK_OK);
}

static void pin(void *engine, void *bytes, size_t size_bytes) {
    yk_engine_pin(engine, bytes, size_bytes);
}

static void unpin(void *engine, void *bytes, size_t size_bytes) { yk_engine_unpin(engine, bytes); }

/* Only a GPU takes samples fast enough to gain from this, and on the CPU the model needs the
 * memory. */
static yk_status preload_for_gpus(trainer *t, const yk_engine_config *engine, yk_error *err) {
    yk_split *train = &t->workload->train;
    if (engine->devices.kind != YK_DEVICE_CUDA) return YK_OK;
    YK_TRY(yk_split_preload(train, yk_memory_available_bytes(), err));
    if (train->preloaded != NULL)
        yk_log("preloaded `data.train` into %s of host memory",
               yk_size_string(train->preloaded_bytes).text);
    return YK_OK;
}

static yk_status join(trainer *t, const yk_trainer_config *config, yk_error *err) {
    YK_TRY(check_overrides(config->overrides, err));
    YK_TRY(yk_client_open(&config->client, &t->client, err));
    YK_TRY(yk_job_parse_resolved(yk_client_job(t->client), config->overrides, &t->job, err));
    YK_TRY(yk_workload_open(&t->job, NULL, &t->workload, err));
    yk_engine_config engine = config->engine;
    engine.interrupt = (yk_interrupt){must_stop, t};
    YK_TRY(preload_for_gpus(t, &engine, err));
    YK_TRY(yk_engine_create(t->workload, &engine, &t->engine, err));
    yk_client_pin_with(t->client, &(yk_pinning){pin, unpin, t->engine});
    if (!config->is_quiet) {
        yk_workload_log_choices(t->workload);
        yk_log("joined as %s", yk_client_name(t->client));
    }
    yk_engine_log_settings(t->engine, !config->is_quiet);
    return yk_client_declare(t->client, &t->workload->catalog, err);
}

static yk_status seed(trainer *t, yk_error *err) {
    const yk_catalog *catalog = &t->workload->catalog;
    for (size_t i = 0; i < catalog->tensor_count; i++) {
        char *values = NULL;
        YK_TRY(YK_NEW(values, yk_tensor_bytes(&catalog->tensors[i]), err));
        yk_initial_weights_get(t->workload->weights, i, values);
        const yk_status status = yk_client_push(t->client, i, values, err);
        yk_free(values);
        YK_TRY(status);
    }
    return YK_OK;
}

static yk_status fetch(void *client, size_t tensor, void *into, yk_error *err) {
    return yk_client_await(client, tensor, into, err);
}

static yk_status borrow_weights(void *client, size_t tensor, const void **at, yk_error *err) {
    return yk_client_borrow_weights(client, &tensor, 1, at, err);
}

static yk_status borrow_gradient(void *client, size_t tensor, void **at, yk_error *err) {
    return yk_client_borrow_gradients(client, &tensor, 1, at, err);
}

static yk_status deliver(void *client, size_t tensor, void *values, yk_error *err) {
    void *lent = NULL;
    YK_TRY(borrow_gradient(client, tensor, &lent, err));
    if (values == lent) return yk_client_push_borrowed(client, &tensor, 1, err);
    return yk_client_push(client, tensor, values, err);
}

/* Borrowing zero tensors makes the client pin and unpin its memory now, while the devices are
 * idle. */
static yk_status compute(trainer *t, const yk_task *task, const yk_task *next, yk_totals *totals,
                         yk_error *err) {
    const yk_tensor_io io = {t->client, .fetch = fetch, .deliver = deliver,
                             .borrow_weights = borrow_weights, .borrow_gradient = borrow_gradient};
    YK_TRY(yk_client_borrow_weights(t->client, NULL, 0, NULL, err));
    return yk_engine_run(t->engine, task, next, &io, totals, err);
}

static yk_status do_task(trainer *t, yk_error *err) {
    yk_task task, next;
    yk_totals totals = {0};
    YK_TRY(yk_client_next(t->client, &task, err));
    if (task.kind == YK_TASK_FINAL) return YK_FINISHED;
    const bool knows_next = yk_client_peek(t->client, &next);
    if (task.kind == YK_TASK_SEED) YK_TRY(seed(t, err));
    else YK_TRY(compute(t, &task, knows_next ? &next : NULL, &totals, err));
    return yk_client_finish(t->client, &totals, err);
}

static yk_status run_tasks(trainer *t, yk_error *err) {
    for (;;) {
        const yk_status status = do_task(t, err);
        if (status != YK_OK && status != YK_ABORTED) return status;
    }
}

yk_status yk_trainer_run(const yk_trainer_config *config, yk_error *err) {
    trainer t = {.interrupt = config->engine.interrupt};
    yk_status status = join(&t, config, err);
    if (status == YK_OK) status = run_tasks(&t, err);
    if (status == YK_INTERRUPTED && t.client != NULL && yk_client_check(t.client, err) != YK_OK)
        status = yk_client_check(t.client, err);
    yk_client_close(t.client, status, err);
    t.client = NULL;
    yk_engine_destroy(t.engine);
    yk_workload_destroy(t.workload);
    return status == YK_FINISHED ? YK_OK : status;
}
