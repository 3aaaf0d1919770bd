#include "worker/models/weights.h"

#include <math.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/safetensors.h"

struct yk_weights {
    const yk_model *model;
    uint64_t key;
    yk_bytes file;
    yk_safetensors *stored;
    const yk_stored_tensor **sources; /* By tensor. NULL where it is drawn. */
    int64_t replaced_classes;
};

static const char mismatch_remedy[] =
    "set `model.name`, `channels`, `hidden` and `classes` to those that the file was saved with";
static const char naming_remedy[] =
    "set `model.name`, `channels` and `hidden` to match the file; in the matching nn.Sequential, "
    "Conv2d has bias=False and dropout takes no index";

/* What stands before every name in a file that was saved through a wrapper: "module." from
 * DistributedDataParallel, "_orig_mod." from torch.compile, or "net." from a class of one's own.
 * Returns the shortest name that ends in `first`, and the length of what comes before that. */
static const char *find_prefix(const yk_safetensors *stored, const char *first, size_t *length) {
    const char *found = NULL;
    for (size_t s = 0; s < yk_safetensors_count(stored); s++) {
        const char *name = yk_safetensors_at(stored, s)->name;
        const size_t before = strlen(name) - YK_MIN(strlen(name), strlen(first));
        if (strcmp(name + before, first) != 0 || (before > 0 && name[before - 1] != '.')) continue;
        if (found != NULL && before > *length) continue;
        found = name;
        *length = before;
    }
    return found != NULL ? found : "";
}

static bool differs_only_in_classes(const yk_shape *stored, const yk_shape *wanted) {
    yk_shape resized = *stored;
    resized.dims[0] = wanted->dims[0];
    return stored->dims[0] > 0 && yk_shape_equal(&resized, wanted);
}

static yk_status check_values(const yk_stored_tensor *stored, const yk_tensor *wanted,
                              yk_error *err) {
    if (yk_dtype_is_float(wanted->dtype) && !yk_dtype_is_float(stored->elements.dtype))
        return yk_fail(err, YK_BAD_INPUT, "save the weights as floats, and not quantised",
                       "%s is %s", stored->name, yk_dtype_name(stored->elements.dtype));
    const double limit = wanted->role == YK_COUNTER ? 0x1p62 : 0x1p127;
    for (size_t i = 0, count = yk_shape_elements(&stored->shape); i < count; i++)
        if (!(fabs(yk_elements_get(&stored->elements, i)) < limit))
            return yk_fail(err, YK_BAD_INPUT, "use weights from before the run diverged",
                           "%s holds a value that is not finite", stored->name);
    return YK_OK;
}

static yk_status match(yk_weights *weights, size_t index, bool may_replace_head, yk_error *err) {
    const yk_parameter *wanted = &weights->model->outline->parameters[index];
    const yk_stored_tensor *stored = weights->sources[index];
    if (yk_shape_equal(&stored->shape, &wanted->tensor.shape))
        return check_values(stored, &wanted->tensor, err);
    if (!may_replace_head || !wanted->is_head ||
        !differs_only_in_classes(&stored->shape, &wanted->tensor.shape))
        return yk_fail(err, YK_BAD_INPUT, mismatch_remedy,
                       "%s has shape %s, and the model needs %s", wanted->name,
                       yk_shape_phrase(&stored->shape).text,
                       yk_shape_phrase(&wanted->tensor.shape).text);
    weights->replaced_classes = stored->shape.dims[0];
    weights->sources[index] = NULL;
    return YK_OK;
}

/* Fills in the sources by name. Returns a name in the file that the model has not, or NULL. */
static const char *pair_names(yk_weights *weights) {
    const yk_graph *outline = weights->model->outline;
    size_t skipped = 0;
    const char *prefix = find_prefix(weights->stored, outline->parameters[0].name, &skipped);
    const char *stranger = NULL;
    for (size_t s = 0; s < yk_safetensors_count(weights->stored); s++) {
        const yk_stored_tensor *stored = yk_safetensors_at(weights->stored, s);
        const char *name =
            strncmp(stored->name, prefix, skipped) == 0 ? stored->name + skipped : "";
        size_t i = 0;
        while (i < outline->parameter_count && strcmp(outline->parameters[i].name, name) != 0) i++;
        if (i < outline->parameter_count) weights->sources[i] = stored;
        else if (stranger == NULL) stranger = stored->name;
    }
    return stranger;
}

static yk_status match_all(yk_weights *weights, bool may_replace_head, yk_error *err) {
    const yk_graph *outline = weights->model->outline;
    YK_TRY(yk_safetensors_parse(weights->file, &weights->stored, err));
    const char *stranger = pair_names(weights);
    for (size_t i = 0; i < outline->parameter_count; i++) {
        const yk_parameter *wanted = &outline->parameters[i];
        if (weights->sources[i] != NULL) {
            YK_TRY(match(weights, i, may_replace_head, err));
        } else if (wanted->tensor.role != YK_COUNTER) { /* Those are often left out. */
            yk_error_set(err, naming_remedy, "it lacks the model's %s", wanted->name);
            if (stranger != NULL) YK_APPEND(err->cause, ", and has %s", stranger);
            return YK_BAD_INPUT;
        }
    }
    if (stranger == NULL) return YK_OK;
    return yk_fail(err, YK_BAD_INPUT, naming_remedy, "it has %s, which the model has not",
                   stranger);
}

static yk_status weights_init(yk_weights *weights, const char *path, bool may_replace_head,
                              yk_error *err) {
    YK_TRY(YK_NEW(weights->sources, weights->model->outline->parameter_count, err));
    if (path[0] == '\0') return YK_OK;
    YK_TRY(yk_file_map(path, &weights->file, err));
    return yk_error_wrap(err, match_all(weights, may_replace_head, err), "%s", path);
}

yk_status yk_weights_open(const yk_model *model, const char *path, bool may_replace_head,
                          uint64_t seed, yk_weights **out, yk_error *err) {
    yk_weights *weights = NULL;
    YK_TRY(YK_NEW(weights, 1, err));
    *weights = (yk_weights){.model = model, .key = yk_random_key(seed, YK_DRAW_WEIGHTS)};
    YK_HAND_OVER(weights_init(weights, path, may_replace_head, err), weights, out,
                 yk_weights_destroy);
}

void yk_weights_destroy(yk_weights *weights) {
    if (weights == NULL) return;
    yk_safetensors_destroy(weights->stored);
    yk_file_unmap(&weights->file);
    yk_free(weights->sources);
    yk_free(weights);
}

int64_t yk_weights_replaced_classes(const yk_weights *weights) { return weights->replaced_classes; }

/* The normal draw is Box and Muller's. In double, libraries' last bits do not reach the float. */
static float draw(yk_initial initial, uint64_t key, size_t i) {
    if (!initial.is_normal)
        return initial.centre + initial.spread * (2 * yk_random_unit(key, i) - 1);
    const double radius = sqrt(-2 * log(1.0 - yk_random_unit(key, 2 * i)));
    const double angle = 2 * M_PI * yk_random_unit(key, 2 * i + 1);
    return (float)(initial.centre + initial.spread * radius * cos(angle));
}

void yk_weights_get(const yk_weights *weights, size_t tensor, void *into) {
    const yk_parameter *parameter = &weights->model->outline->parameters[tensor];
    const yk_stored_tensor *stored = weights->sources[tensor];
    const size_t count = yk_shape_elements(&parameter->tensor.shape);
    if (parameter->tensor.role == YK_COUNTER) {
        for (size_t i = 0; i < count; i++)
            ((int64_t *)into)[i] =
                stored != NULL ? (int64_t)yk_elements_get(&stored->elements, i) : 0;
    } else if (stored != NULL) {
        yk_elements_read(&stored->elements, 0, 1, count, into);
    } else {
        const uint64_t key = yk_random(weights->key, tensor);
        for (size_t i = 0; i < count; i++) ((float *)into)[i] = draw(parameter->initial, key, i);
    }
}
