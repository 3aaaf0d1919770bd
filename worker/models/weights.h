/* The values that a model starts from: a safetensors file's, or drawn from the seed. */
#pragma once

#include "worker/models/model.h"

typedef struct yk_weights yk_weights;

/* `path` may be empty. The file must match the model tensor for tensor, except that with
 * `may_replace_head`, a last layer for another number of classes is drawn afresh. */
yk_status yk_weights_open(const yk_model *model, const char *path, bool may_replace_head,
                          uint64_t seed, yk_weights **out, yk_error *err);
void yk_weights_destroy(yk_weights *weights); /* Accepts NULL. */

/* The number of classes of the head that is being replaced, or 0. */
int64_t yk_weights_replaced_classes(const yk_weights *weights);

void yk_weights_get(const yk_weights *weights, size_t tensor, void *into);
