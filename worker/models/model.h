/* The job's model, for samples of one shape. It lists the model's tensors, and builds a graph for
 * any size of pass. */
#pragma once

#include "worker/models/layers.h"

typedef struct {
    const yk_job *job;
    yk_shape sample;
    /* yk_model_init zeroes this. If the caller then sets it, the samples of every graph that does
     * not predict arrive as bytes. */
    yk_byte_scaling scaling;
    int64_t classes;
    /* A graph for one sample. Every graph of the model has the same parameters. */
    yk_graph *prototype;
    yk_tensor *tensors; /* Those parameters, as a catalog lists them. */
} yk_model;

/* `job` must outlive the model. Free the model whether or not this succeeds. */
yk_status yk_model_init(yk_model *model, const yk_job *job, yk_shape sample, int64_t classes,
                        yk_error *err);
void yk_model_free(yk_model *model);

/* Builds the forward pass as the model lists it, with a node for each layer. */
yk_status yk_model_layers(const yk_model *model, yk_pass_shape pass, yk_graph **out, yk_error *err);

/* Builds and fuses a graph, and differentiates it if the pass trains. */
yk_status yk_model_graph(const yk_model *model, yk_pass_shape pass, yk_graph **out, yk_error *err);
