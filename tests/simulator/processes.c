#include "tests/simulator/processes.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "server/lead_io/lead_process.h"
#include "server/server.h"
#include "tests/simulator/devices.h"
#include "tests/simulator/invariants.h"
#include "tests/simulator/network.h"
#include "worker/client/client.h"

enum { PATIENCE_MS = 20000 };

#define ADDRESS_FILE "the simulated address file"

static int lead_host;

static yk_address lead_address(int host) {
    return (yk_address){"127.0.0.1", (uint16_t)(SIM_FIRST_LEAD_PORT + host)};
}

void sim_announce_lead(int host) {
    lead_host = host;
    setenv("YOKE_LEAD_FILE", ADDRESS_FILE, 0);
}

__typeof__(fopen) __wrap_fopen, __real_fopen; // NOLINT(bugprone-reserved-identifier)

FILE *__wrap_fopen(const char *path, const char *mode) {
    static yk_short_string text;
    if (strcmp(path, ADDRESS_FILE) != 0) return __real_fopen(path, mode);
    const sim_process *process = sim_current_process();
    const yk_address address = lead_address(lead_host);
    if (process->is_killed || process->unplugged_until > sim_now()) return NULL;
    text = yk_address_string(&address);
    return fmemopen(text.text, strlen(text.text), "r");
}

static void yielded(void *actor, bool needs_checkpoints) {
    ((sim_actor *)actor)->process.has_yielded = true;
    ((sim_actor *)actor)->needs_checkpoints = needs_checkpoints;
}

static void trained(void *actor, size_t workers) { ((sim_actor *)actor)->has_trained = true; }

static int is_killed(void *actor) { return ((sim_actor *)actor)->process.is_killed; }
static int must_stop(void *actor) { return is_killed(actor) || ((sim_actor *)actor)->is_signalled; }

static yk_status lead(sim_actor *self, yk_error *err) {
    const yk_lead_process_config config = {
        .job = &self->job,
        .listen = lead_address(self->process.host),
        .term = self->term,
        .lacks_checkpoints = self->lacks_checkpoints,
        .withheld_step = self->withheld_step,
        .observer = {.context = self, .trained = trained, .yielded = yielded},
        .mode = YK_RESUME,
        .interrupt = {must_stop, self},
        .abandon = {is_killed, self}};
    return yk_lead_process_run(&config, err);
}

static yk_status serve(sim_actor *self, yk_error *err) {
    const yk_server_config config = {.lead = lead_address(lead_host),
                                     .name = self->process.name,
                                     .patience_ms = PATIENCE_MS,
                                     .interrupt = {must_stop, self},
                                     .abandon = {is_killed, self}};
    return yk_server_run(&config, err);
}

static yk_status compute(sim_actor *self, yk_client *client, const yk_task *task, yk_error *err) {
    sim_sleep(sim_draw(1 + self->sample_cost * (int64_t)task->count));
    while (self->is_hung) {
        YK_TRY(yk_client_check(client, err));
        sim_sleep(500 * SIM_MS);
    }
    return YK_OK;
}

/* Every worker requests one validation, and those with an odd number in their name a second. */
static yk_status take_interlude(sim_actor *self, yk_client *client, const yk_task *task,
                                yk_error *err) {
    const char *name = self->process.name;
    const uint64_t wanted = 1 + (uint64_t)name[strlen(name) - 1] % 2;
    yk_figures scores;
    YK_TRY(yk_client_scores(client, &scores, err));
    if (self->interlude != task->step) self->validations = 0;
    self->interlude = task->step;
    if (scores.of.ordinal == self->validations + 1) {
        sim_invariants_check_scores(task->step, &scores);
        self->validations++;
    }
    const yk_validation next = {self->validations + 1, TOY_VALID_SAMPLES - self->validations};
    if (next.ordinal <= wanted) YK_TRY(yk_client_ask(client, &next, err));
    return yk_client_finish(client, NULL, err);
}

static yk_status push_all(sim_actor *self, yk_client *client, const yk_task *task,
                          toy_values *pushed, bool uses_rare, yk_error *err) {
    if (yk_client_device_group(client).id != 0)
        return sim_device_push_with_group(client, task, pushed, uses_rare, err);
    for (size_t t = toy_pushed_count(task); t-- > 0;) {
        if (t == TOY_WIDE) YK_TRY(compute(self, client, task, err));
        if (t != TOY_RARE || uses_rare)
            YK_TRY(sim_device_push((sim_device){client, self->borrows}, t, pushed, err));
    }
    return YK_OK;
}

static void take_records(sim_actor *self, yk_client *client) {
    for (const char *line; (line = yk_client_peek_record(client)) != NULL;) {
        const uint64_t step = strtoull(strstr(line, "\"step\":") + strlen("\"step\":"), NULL, 10);
        sim_require(step > self->record_step, "the record of step %" PRIu64 " has come again",
                    step);
        self->record_step = step;
        yk_client_acknowledge_record(client);
    }
}

static bool gathers(const sim_actor *self, const yk_task *task) {
    return self->uses_services && task->kind == YK_TASK_TRAIN && !task->is_trial &&
           !self->job.reproducible && self->job.sync.mode != YK_LOCAL;
}

/* Each part says what it covers, so a part of another step or attempt breaks the tiling. */
static yk_status exchange_parts(yk_client *client, const yk_task *task, yk_error *err) {
    const yk_task batch = yk_client_batch(client, task);
    const yk_part *parts = NULL;
    size_t count = 0;
    YK_TRY(yk_client_put_part(client, 0, task->first, task->count, task, sizeof *task, err));
    YK_TRY(yk_client_gather(client, 0, batch.first, batch.count, true, &parts, &count, err));
    uint64_t next = batch.first;
    for (size_t i = 0; i < count; i++) {
        yk_task theirs;
        sim_expect(parts[i].size_bytes == sizeof theirs);
        memcpy(&theirs, parts[i].bytes, sizeof theirs);
        sim_expect(theirs.step == task->step && theirs.first == next);
        next += theirs.count;
    }
    sim_expect(next == batch.first + batch.count);
    return YK_OK;
}

/* Training and validation may begin on weights that are never committed, so their weights are
 * checked only if the task finishes. */
static yk_status do_task(sim_actor *self, yk_client *client, yk_error *err) {
    yk_task task;
    toy_values loaded = {.count = 0}, pushed = toy_initial();
    YK_TRY(yk_client_next(client, &task, err));
    take_records(self, client);
    if (task.kind != YK_TASK_SEED)
        YK_TRY(sim_device_load((sim_device){client, self->borrows}, &task, &loaded, err));
    if (task.kind >= YK_TASK_FINAL) sim_invariants_check_copy(&task, &loaded);
    if (task.kind == YK_TASK_FINAL) return YK_FINISHED;
    if (task.kind == YK_TASK_INTERLUDE) return take_interlude(self, client, &task, err);
    if (task.kind == YK_TASK_TRAIN && !task.is_trial) self->interlude = 0;
    const toy_values weights = sim_invariants_seen(&loaded);
    const bool uses_rare = task.kind != YK_TASK_TRAIN || toy_compute(&weights, &task, &pushed);
    YK_TRY(compute(self, client, &task, err));
    if (gathers(self, &task)) YK_TRY(exchange_parts(client, &task, err));
    YK_TRY(push_all(self, client, &task, &pushed, uses_rare, err));
    const double loss = sim_loss_of(&weights, (yk_range){task.first, task.count});
    if (task.kind == YK_TASK_VALIDATE && self->catalog.has_interludes)
        YK_TRY(yk_client_score(client, "loss", loss, (double)task.count, err));
    YK_TRY(yk_client_finish(client, &(yk_totals){.loss = loss}, err));
    if (task.kind != YK_TASK_SEED) sim_invariants_check_copy(&task, &loaded);
    return YK_OK;
}

static yk_status work(sim_actor *self, yk_error *err) {
    const yk_address lead = lead_address(lead_host);
    const yk_short_string address = yk_address_string(&lead);
    const yk_client_config config = {address.text, self->process.name, .patience_ms = PATIENCE_MS,
                                     .interrupt = {must_stop, self}, .key_file = ""};
    yk_client *client = NULL;
    YK_TRY(yk_client_open(&config, &client, err));
    sim_sleep(sim_draw(20 * SIM_MS)); /* Loading the data. */
    if (self->last_step > 0) yk_client_halt(client, self->last_step);
    if (self->offers_sums) yk_client_offer_device_sums(client, true);
    if (self->uses_services) sim_expect(yk_client_subscribe(client, 1, err) == YK_OK);
    yk_status status = yk_client_declare_with_interval(client, &self->catalog, self->interval, err);
    while (status == YK_OK || status == YK_ABORTED) status = do_task(self, client, err);
    yk_client_close(client, status, err);
    return status;
}

static void *run(void *argument) {
    static yk_status (*const parts[])(sim_actor *, yk_error *) = {lead, serve, work};
    sim_actor *self = argument;
    yk_error why = {.cause = ""};
    sim_trace("starts");
    yk_status status = parts[self->role](self, &why);
    if (status == YK_FINISHED) status = YK_OK;
    sim_trace("ends: %s", status == YK_OK ? "finished" : why.cause);
    self->has_ended = true;
    self->ended(self, status, &why);
    return NULL;
}

void sim_actor_start(sim_actor *actor) { sim_spawn(&actor->process, run, actor); }
