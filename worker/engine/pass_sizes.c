#include "worker/engine/pass_sizes.h"

#include "base/arithmetic.h"

/* A smaller training pass spends most of its time reading the weights. */
enum { FEW_SAMPLES = 16 };

yk_status yk_program_config_compile(const yk_program_config *config, bool trains,
                                    uint64_t unit_samples, uint64_t units, yk_program **out,
                                    yk_error *err) {
    yk_pass_shape shape = config->shape;
    yk_graph *graph = NULL;
    shape.trains = trains;
    shape.samples = (int64_t)(units * unit_samples);
    shape.groups = trains && config->couples_samples ? (int)units : 1;
    YK_TRY(yk_model_graph(config->model, shape, &graph, err));
    return yk_program_compile(graph, config->backend, config->limits, out, err);
}

size_t yk_program_config_bytes(const yk_program_config *config, const yk_memory_needs *needs) {
    return yk_memory_needs_bytes(needs, YK_DEVICE) +
           (config->backend->is_host ? yk_memory_needs_bytes(needs, YK_PINNED) : 0);
}

size_t yk_program_config_program_bytes(const yk_program_config *config, const yk_program *program) {
    yk_memory_needs needs = {.is_fed = true};
    yk_memory_needs_include(&needs, program);
    return yk_program_config_bytes(config, &needs);
}

/* Beyond the backend's `full_speed_bytes`, a pass is not doubled if that adds much memory. Doubling
 * adds little when the arena is mostly weight gradients, which smaller passes would only compute
 * more often. */
static bool is_largest_wasteful(const yk_pass_sizes *sizes, size_t full_speed_bytes) {
    const yk_sized_program *largest = &sizes->sized_programs[sizes->count - 1];
    const size_t bytes = largest->program->arena_bytes;
    if (sizes->trains && largest->units * sizes->unit_samples <= FEW_SAMPLES) return false;
    return bytes > full_speed_bytes && largest[-1].program->arena_bytes <= bytes / 4 * 3;
}

yk_status yk_pass_sizes_build(yk_pass_sizes *sizes, const yk_program_config *config,
                              size_t max_bytes, yk_error *err) {
    int halvings = 0;
    while (sizes->max_units > UINT64_C(1) << halvings) halvings++;
    YK_ASSERT(sizes->count == 0 && halvings < YK_MAX_SIZED_PROGRAMS);
    for (; halvings >= 0; halvings--) {
        yk_sized_program *sized = &sizes->sized_programs[sizes->count];
        sized->units = yk_divide_up(sizes->max_units, UINT64_C(1) << halvings);
        const yk_status status = yk_program_config_compile(
            config, sizes->trains, sizes->unit_samples, sized->units, &sized->program, err);
        if (status != YK_OK) return status == YK_NO_MEMORY && sizes->count > 0 ? YK_OK : status;
        const bool is_first = sizes->count++ == 0;
        const bool fits = yk_program_config_program_bytes(config, sized->program) <= max_bytes;
        if (fits && (is_first || !is_largest_wasteful(sizes, config->backend->full_speed_bytes)))
            continue;
        if (!is_first) yk_pass_sizes_drop_largest(sizes);
        break;
    }
    return YK_OK;
}

void yk_pass_sizes_drop_largest(yk_pass_sizes *sizes) {
    YK_ASSERT(sizes->count > 0);
    yk_program_destroy(sizes->sized_programs[--sizes->count].program);
}

const yk_sized_program *yk_pass_sizes_next(const yk_pass_sizes *sizes, uint64_t units) {
    YK_ASSERT(sizes->count > 0 && sizes->sized_programs[0].units == 1);
    const yk_sized_program *sized = &sizes->sized_programs[sizes->count - 1];
    for (; units % sized->units != 0; sized--) units %= sized->units;
    return sized;
}
