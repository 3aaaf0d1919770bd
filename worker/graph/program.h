/* A program is a graph compiled for one backend: a flat list of commands with prepared kernels, and
 * a memory location for every value. Other commands mark where each bucket's weights are first
 * needed and where its contributions are ready, which lets the executor overlap the network with
 * compute. */
#pragma once

#include "worker/graph/buckets.h"

typedef struct {
    enum {
        YK_COMMAND_LOAD_WEIGHTS, /* In a task's first pass. */
        YK_COMMAND_PACK,         /* In the first pass: converts weights for the kernels. */
        YK_COMMAND_RUN,
        YK_COMMAND_ACCUMULATE, /* In later passes: adds a contribution to the task's sum. */
        YK_COMMAND_CONTRIBUTE, /* In the last pass. */
    } kind;
    yk_range parameters; /* A bucket, or the one parameter to pack or accumulate. */
    yk_kernel *kernel;   /* NULL for the two commands that move a bucket. */
    const yk_node *node; /* YK_COMMAND_RUN, as is the rest. */
    size_t workspace_offset;
} yk_command;

typedef struct {
    enum {
        YK_IN_ARENA,        /* At `offset`. */
        YK_IN_PORT,         /* Port number `index`. */
        YK_IN_WEIGHTS,      /* Of parameter `index`. */
        YK_IN_CONTRIBUTION, /* Parameter `index`'s sum in a task's first pass; else the arena. */
    } kind;
    size_t index, offset;
} yk_value_location;

typedef struct {
    size_t offset;  /* Among the weights, and among the sums. */
    bool is_read;   /* A kernel reads its weights. */
    bool is_packed; /* It has a packed copy, of the type that the backend's `weights_type` gave. */
    yk_type packed_type;
    size_t packed_offset;
} yk_parameter_location;

typedef struct {
    yk_backend *backend;
    yk_graph *graph;
    yk_algorithm_limits limits;
    yk_command *commands;
    size_t command_count;
    yk_value_location *locations; /* By value. */
    yk_parameter_location *parameters;
    size_t arena_bytes, packed_bytes;
    size_t port_bytes[YK_PORT_COUNT];
    double seconds; /* The time of one pass, if the warm-up has measured it. */
} yk_program;

/* Takes ownership of the graph, whether or not it succeeds. */
yk_status yk_program_compile(yk_graph *graph, yk_backend *backend, yk_algorithm_limits limits,
                             yk_program **out, yk_error *err);
void yk_program_destroy(yk_program *program); /* Accepts NULL. */

/* The device memory in which one pass runs. Only the arena and the ports are the pass's own. The
 * rest lasts for the task. */
typedef struct {
    yk_span arena, weights, packed, sums;
    const yk_span *ports;
    bool is_first; /* The pass is its task's first. */
} yk_pass_memory;

/* Gives a command's launch in a pass. Returns false if the command has none there. */
bool yk_program_launch(const yk_program *program, const yk_command *command,
                       const yk_pass_memory *memory, yk_launch *out);
