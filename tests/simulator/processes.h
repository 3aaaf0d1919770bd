/* Runs the processes of a simulated job: the real lead, the real servers, and workers that train
 * the toy model through the real client library. */
#pragma once

#include "base/tensor.h"
#include "job/job.h"
#include "tests/simulator/world.h"

typedef enum { SIM_LEAD, SIM_SERVER, SIM_WORKER } sim_role;

typedef struct sim_actor {
    sim_process process;
    sim_role role;
    yk_job job;
    uint64_t term; /* For a lead, as are the fields up to `has_trained`. */
    uint64_t withheld_step;
    bool lacks_checkpoints, needs_checkpoints;
    bool has_trained;   /* It has reported that its workers have the final task. */
    yk_catalog catalog; /* For a worker, as are the fields up to `is_hung`. */
    uint64_t last_step; /* The worker halts the job after this step, unless it is 0. */
    /* The step of the latest interlude, and the validations that the worker has had in it. */
    uint64_t interlude, validations;
    uint64_t interval;
    /* It subscribes to records, and gathers parts where the job's mode allows that. */
    bool uses_services;
    uint64_t record_step; /* Of the last record that it has been sent. */
    int64_t sample_cost;
    bool borrows, offers_sums;
    bool is_hung;      /* It sends heartbeats, but never finishes its task. */
    bool is_signalled; /* It has received SIGTERM. */
    bool has_ended;
    void (*ended)(struct sim_actor *self, yk_status status, const yk_error *why);
} sim_actor;

void sim_actor_start(sim_actor *actor);

/* Sets the address file that the processes read, as a supervisor does. One that is unplugged goes
 * on reading what it held before. */
void sim_announce_lead(int host);
