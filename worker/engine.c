#include "worker/engine.h"

#include "base/machine.h"
#include "base/memory.h"
#include "kernels/select/select.h"
#include "worker/data/loader.h"
#include "worker/passes.h"

/* Code, thread stacks, messages in flight and the libraries' own buffers. */
#define OVERHEAD_BYTES (48 * YK_MIB)
enum { CLIENT_MODEL_COPIES = 3 }; /* Two versions of the weights, and the gradients going out. */

struct yk_engine {
    yk_backend *backend;
    yk_loader *loader;
    yk_passes *passes;
    yk_executor *executor;
    yk_interrupt interrupt;
};

yk_status yk_engine_check(const yk_engine_config *config, yk_error *err) {
    return yk_device_check(config->device, err);
}

static yk_status find_budget(const yk_engine *engine, const yk_workload *workload,
                             size_t memory_bytes, yk_budget *out, yk_error *err) {
    size_t free_bytes = 0;
    YK_TRY(engine->backend->call->free_bytes(engine->backend, &free_bytes, err));
    *out = (yk_budget){.total_bytes = memory_bytes > 0 ? memory_bytes : free_bytes,
                       .is_users = memory_bytes > 0};
    if (!engine->backend->is_host) return YK_OK;

    const size_t held_bytes = yk_memory_held_bytes();
    if (memory_bytes == 0) out->total_bytes += YK_MIN(held_bytes, SIZE_MAX - free_bytes);
    out->spent_bytes = held_bytes + OVERHEAD_BYTES + yk_loader_bytes(engine->loader);
    for (size_t i = 0; workload->timeline.steps > 0 && i < workload->catalog.tensor_count; i++)
        out->spent_bytes += CLIENT_MODEL_COPIES * yk_tensor_bytes(&workload->catalog.tensors[i]);
    return YK_OK;
}

static yk_status engine_init(yk_engine *engine, const yk_workload *workload,
                             const yk_engine_config *config, yk_error *err) {
    yk_budget budget;
    YK_TRY(yk_device_open(config->device, config->threads, &engine->backend, err));
    YK_TRY(
        yk_loader_create(workload->job, &workload->train, &workload->valid, &engine->loader, err));
    YK_TRY(find_budget(engine, workload, config->memory_bytes, &budget, err));
    YK_TRY(yk_passes_prepare(workload, engine->backend, budget, &engine->passes, err));
    const yk_room room = yk_passes_room(engine->passes);
    return yk_executor_create(engine->backend, workload->model.outline, &room, &engine->executor,
                              err);
}

yk_status yk_engine_create(const yk_workload *workload, const yk_engine_config *config,
                           yk_engine **out, yk_error *err) {
    yk_engine *engine = NULL;
    YK_TRY(YK_NEW(engine, 1, err));
    engine->interrupt = config->interrupt;
    YK_HAND_OVER(engine_init(engine, workload, config, err), engine, out, yk_engine_destroy);
}

void yk_engine_destroy(yk_engine *engine) {
    if (engine == NULL) return;
    yk_executor_destroy(engine->executor);
    yk_passes_destroy(engine->passes);
    yk_loader_destroy(engine->loader);
    yk_backend_destroy(engine->backend);
    yk_free(engine);
}

yk_phrase yk_engine_phrase(const yk_engine *engine) {
    const yk_room room = yk_passes_room(engine->passes);
    yk_phrase phrase = engine->backend->description;
    YK_APPEND(
        phrase.text, ", passes of up to %s in %s",
        yk_count_phrase(room.port_bytes[YK_PORT_LOSS_GRADIENT] / sizeof(float), "sample").text,
        yk_size_phrase(yk_room_bytes(&room, YK_DEVICE)).text);
    return phrase;
}

static yk_status run_passes(yk_engine *engine, const yk_task *task, const yk_exchange *exchange,
                            yk_scores *scores, yk_error *err) {
    for (uint64_t done = 0, samples = 0; done < task->count; done += samples) {
        const yk_program *program = yk_passes_next(engine->passes, task, done, &samples);
        void *ports[YK_FIRST_OUTPUT_PORT];
        YK_TRY(yk_check_interrupt(engine->interrupt, err));
        YK_TRY(yk_executor_stage(engine->executor, ports, err));
        const yk_rows rows = {ports[YK_PORT_SAMPLES], ports[YK_PORT_LABELS],
                              program->port_bytes[YK_PORT_KEYS] > 0 ? ports[YK_PORT_KEYS] : NULL};
        YK_TRY(yk_loader_take(engine->loader, samples, rows, err));
        const yk_pass pass = {
            .program = program, .is_first = done == 0, .is_last = done + samples == task->count};
        YK_TRY(yk_executor_run(engine->executor, pass, exchange, err));
    }
    return yk_executor_finish(engine->executor, exchange, scores, err);
}

yk_status yk_engine_run(yk_engine *engine, const yk_task *task, const yk_task *next,
                        const yk_exchange *exchange, yk_totals *totals, yk_error *err) {
    yk_scores scores = {0};
    yk_loader_begin(engine->loader, task, next);
    const yk_status status = run_passes(engine, task, exchange, &scores, err);
    if (status != YK_OK) YK_TRY(yk_executor_abandon(engine->executor, err));
    *totals = (yk_totals){scores.loss, scores.right};
    return status;
}
