/* A model of the job's, for samples of one shape: its tensors, and a graph for any size of pass. */
#pragma once

#include "worker/models/layers.h"

typedef struct {
    const yk_job *job;
    yk_shape sample;
    int64_t classes;
    yk_graph *outline;  /* Any one graph, for its parameters: they are the same in all. */
    yk_tensor *tensors; /* Those parameters, as a catalog lists them. */
} yk_model;

/* `job` must outlive it. Free a zeroed model whether or not this succeeds. */
yk_status yk_model_init(yk_model *model, const yk_job *job, yk_shape sample, int64_t classes,
                        yk_error *err);
void yk_model_free(yk_model *model);

/* Fused, and differentiated if the pass trains. */
yk_status yk_model_graph(const yk_model *model, yk_pass_shape pass, yk_graph **out, yk_error *err);
