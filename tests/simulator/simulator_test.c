/* Drives the real lead, shards and worker sessions through whole jobs, with no sockets or threads.
 * Each connection keeps its order, as TCP does, but one seed decides which connection or process
 * moves next, which data messages come twice, and when workers die and join. The toy model's final
 * weights must then be exactly those of one undisturbed process. A failure prints its seed. */
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/random.h"
#include "server/lead/lead.h"
#include "server/shard.h"
#include "tests/support/fixtures.h"
#include "tests/support/toy.h"
#include "worker/client/session.h"

/* Nodes are the lead, then the servers, then every worker that may ever join. */
enum { LEAD = 0, MOST_SERVERS = 3, FIRST_WORKER = 1 + MOST_SERVERS, NODES = FIRST_WORKER + 12 };
enum { MOST_IN_FLIGHT = 4096, MOST_MOVES = 2000000, CHUNK_BYTES = 256 };

typedef struct {
    int from, to;
    enum { EVENT, ACTION, PULL, PUSH, WEIGHTS } kind;
    yk_moment moment;
    yk_lead_event event;
    yk_lead_action action;
    Yk__Push push;
    uint32_t unused[TOY_TENSORS];
    uint64_t version;
    size_t chunk;
    bool with_frozen;
    uint8_t bytes[CHUNK_BYTES];
} message;

typedef struct {
    bool alive, has_roster;
    uint64_t haste; /* How often it gets a turn, out of 8: some nodes lag far behind. */
    yk_shard *shard;
    yk_moment pulled[NODES];
    uint64_t owed[NODES]; /* A bit for each chunk. */
    yk_session session;
    toy_values weights;
    size_t chunks_read;
} node;

static struct {
    uint64_t seed, draws;
    yk_job job;
    yk_lead *lead;
    yk_roster *roster;
    yk_timeline timeline;
    node nodes[NODES];
    int workers_started;
    message in_flight[MOST_IN_FLIGHT];
    size_t in_flight_count;
    uint64_t steps_recorded, validations, final_version;
    bool ended;
} world;

#define expect(condition) require(condition, "seed %d: %s", (int)world.seed, #condition)
#define expect_ok(call) require((call) == YK_OK, "seed %d: %s", (int)world.seed, test_error->cause)

static uint64_t draw(uint64_t below) { return yk_random(world.seed, world.draws++) % below; }

static void post(const message *m) {
    const bool repeats = (m->kind == PUSH || m->kind == WEIGHTS) && draw(10) == 0;
    for (int copy = 0; copy <= repeats; copy++) {
        expect(world.in_flight_count < MOST_IN_FLIGHT);
        world.in_flight[world.in_flight_count++] = *m;
    }
}

static void tell_lead(int from, yk_moment moment, yk_lead_event event) {
    event.peer = (uint64_t)from;
    event.moment = moment;
    post(&(message){from, LEAD, EVENT, .event = event});
}

static void check_record(const yk_record *record) {
    if (record->kind == YK_TASK_VALIDATE) {
        expect(record->step == world.steps_recorded && record->samples == TOY_VALID_SAMPLES);
        expect(record->loss == (double)(toy_initial().count + (int64_t)record->step -
                                        (record->step >= TOY_SPOILT_STEP)));
        world.validations++;
        return;
    }
    expect(record->step == ++world.steps_recorded &&
           record->skipped == (record->step == TOY_SPOILT_STEP));
    expect(record->samples == yk_timeline_batch(&world.timeline, record->step).samples.count);
}

static void act(void *context, const yk_lead_action *action) {
    switch (action->kind) {
    case YK_ACTION_START:
        world.timeline = *action->start.timeline;
        world.roster =
            test_roster(action->start.catalog, action->start.server_count, action->start.owners);
        break;
    case YK_ACTION_RECORD: check_record(&action->record); break;
    case YK_ACTION_SAVE:
        world.final_version = action->moment.version;
        tell_lead(LEAD, action->moment, (yk_lead_event){.kind = YK_EVENT_SAVED});
        break;
    case YK_ACTION_NOTE: break;
    case YK_ACTION_END:
        require(action->why.status == YK_OK, "seed %d: %s", (int)world.seed,
                action->why.error->cause);
        world.ended = true;
        break;
    default: post(&(message){LEAD, (int)action->peer, ACTION, action->moment, .action = *action});
    }
}

static void serve(int id) {
    node *n = &world.nodes[id];
    const yk_moment moment = yk_shard_moment(n->shard);
    for (int peer = FIRST_WORKER; peer < NODES; peer++) {
        const yk_bitset *ready = yk_shard_ready(n->shard, n->pulled[peer].version);
        if (ready == NULL || n->pulled[peer].attempt != moment.attempt) continue;
        message m = {id, peer, WEIGHTS, moment, .version = n->pulled[peer].version};
        m.chunk = yk_bitset_take(&(yk_bitset){&n->owed[peer], 1}, ready);
        if (m.chunk == YK_NO_BIT) continue;
        const yk_blob *blob = yk_shard_weights(n->shard, m.version, m.chunk);
        memcpy(m.bytes, blob->bytes, blob->size_bytes);
        post(&m);
    }
    yk_lead_event event = {.kind = YK_EVENT_PROGRESS};
    if (yk_shard_take_progress(n->shard, &event.progress)) tell_lead(id, moment, event);
}

static void server_hears(node *n, message *m) {
    if (m->kind == ACTION && m->action.kind == YK_ACTION_ROSTER)
        expect_ok(yk_shard_create(&world.job, world.roster, (uint32_t)m->action.server_index,
                                  &n->shard, test_error));
    if (n->shard == NULL) return;
    expect_ok(yk_shard_advance(n->shard, m->moment, test_error));
    if (m->kind == PULL) {
        n->pulled[m->from] = (yk_moment){m->moment.attempt, m->version};
        n->owed[m->from] = 0;
        for (size_t c = 0; c < world.roster->chunks.count; c++)
            n->owed[m->from] |= (uint64_t)(m->with_frozen || !world.roster->chunks.at[c].frozen)
                                << c;
    } else if (m->kind == PUSH) {
        const yk_bytes tensor = {m->bytes, world.roster->chunks.at[m->push.chunk].size_bytes};
        m->push.unused = m->unused;
        expect_ok(yk_shard_push(n->shard, m->moment, &m->push, tensor, test_error));
    } else if (m->action.kind == YK_ACTION_CLIP) {
        expect_ok(yk_shard_clip(n->shard, m->moment, m->action.clip_scale, test_error));
    }
}

static void worker_hears(node *n, const message *m) {
    if (m->kind == WEIGHTS) {
        yk_session_store(&n->session, m->moment, m->version, m->chunk, m->bytes);
        return;
    }
    if (m->action.kind == YK_ACTION_ROSTER) {
        expect_ok(yk_session_init(&n->session, &world.job, world.roster, test_error));
        n->has_roster = true;
    }
    if (m->action.kind == YK_ACTION_STOP) n->alive = false;
    if (n->has_roster) yk_session_advance(&n->session, m->moment);
    if (m->action.kind == YK_ACTION_ASSIGN)
        expect_ok(yk_session_assign(&n->session, m->moment, &m->action.assignment, test_error));
}

static void relay(int id) {
    yk_session *session = &world.nodes[id].session;
    message m = {id, .kind = PULL, .moment = session->moment};
    const bool pulls = yk_session_take_pull(session, &m.version, &m.with_frozen);
    for (m.to = 1; pulls && m.to <= world.job.cluster.servers; m.to++) post(&m);

    m.kind = PUSH;
    m.to = 1 + (int)draw((uint64_t)world.job.cluster.servers);
    const yk_blob *blob = yk_outbox_take(session->outbox, (size_t)m.to - 1, &m.push);
    if (blob != NULL) {
        memcpy(m.unused, m.push.unused, m.push.n_unused * sizeof *m.unused);
        memcpy(m.bytes, blob->bytes, blob->size_bytes);
        post(&m);
    }
    yk_lead_event event = {.kind = YK_EVENT_REPORT};
    if (yk_session_take_report(session, &event.report)) tell_lead(id, session->moment, event);
}

static void unpack(toy_values *into, size_t chunk, const char *bytes) {
    YK_EACH_SEGMENT(segment, &world.roster->chunks, world.roster->chunks.at[chunk].segments) {
        memcpy((char *)toy_tensor(into, segment->tensor) + segment->tensor_offset,
               bytes + segment->chunk_offset, segment->size_bytes);
    }
}

static void leave(int id) {
    static const yk_error why = {.cause = "gone"};
    world.nodes[id].alive = false;
    tell_lead(id, (yk_moment){0}, (yk_lead_event){YK_EVENT_LEAVE, .why = {YK_SYSTEM, &why}});
}

static void complete_task(node *n, const yk_task *task) {
    toy_values pushed = toy_initial();
    const bool uses_rare = task->kind == YK_TASK_SEED || toy_compute(&n->weights, task, &pushed);
    const size_t tensors = task->kind == YK_TASK_SEED    ? TOY_TIED
                           : task->kind == YK_TASK_TRAIN ? TOY_FROZEN
                                                         : 0;
    for (size_t t = 0; t < tensors; t++)
        if (t != TOY_RARE || uses_rare)
            expect_ok(yk_session_push(&n->session, t, toy_tensor(&pushed, t), &(bool){false},
                                      test_error));
    /* The counter as a loss shows which version a validation saw. */
    const yk_totals totals = {.loss = (double)n->weights.count * (double)task->count};
    expect_ok(yk_session_finish(&n->session, &totals, test_error));
}

/* One small move of a trainer: take a task, read one chunk, or finish. */
static void train(int id) {
    node *n = &world.nodes[id];
    const yk_task *task = &n->session.errands[0].task;
    if (!n->session.in_hand) {
        n->chunks_read = 0;
        yk_session_begin(&n->session);
    } else if (task->kind != YK_TASK_SEED && n->chunks_read < world.roster->chunks.count) {
        const char *bytes = yk_session_weights(&n->session, n->chunks_read);
        if (bytes != NULL) unpack(&n->weights, n->chunks_read++, bytes);
    } else if (task->kind == YK_TASK_FINAL) {
        const toy_values expected = toy_expected(&world.timeline);
        expect(toy_equal(&n->weights, &expected));
        leave(id);
    } else if (yk_session_may_send(&n->session)) {
        complete_task(n, task);
    }
}

static void start_worker(void) {
    static yk_catalog catalog;
    static const size_t chunk_bytes[] = {256, 256, 256, 64, 192, 64};
    const int id = FIRST_WORKER + world.workers_started++;
    catalog = toy_catalog();
    world.nodes[id] = (node){.alive = true, .haste = 1 + draw(8)};
    tell_lead(id, (yk_moment){0}, (yk_lead_event){YK_EVENT_JOIN, .join.name = "worker"});
    tell_lead(id, (yk_moment){0},
              (yk_lead_event){YK_EVENT_DECLARE,
                              .declare = {&catalog, chunk_bytes, YK_COUNT(chunk_bytes)}});
}

/* Delivers the oldest message of one connection. A dead worker's data may be lost on the way. */
static void deliver(void) {
    const message *picked = &world.in_flight[draw(world.in_flight_count)];
    size_t oldest = 0;
    while (world.in_flight[oldest].from != picked->from || world.in_flight[oldest].to != picked->to)
        oldest++;
    message m = world.in_flight[oldest];
    node *to = &world.nodes[m.to];
    const bool awaits_roster =
        m.from != LEAD && m.to != LEAD && m.to < FIRST_WORKER && to->shard == NULL;
    if (awaits_roster || draw(8) >= to->haste) return;
    memmove(&world.in_flight[oldest], &world.in_flight[oldest + 1],
            (--world.in_flight_count - oldest) * sizeof m);
    if (m.to == LEAD) yk_lead_handle(world.lead, &m.event);
    else if (m.to >= FIRST_WORKER && to->alive) worker_hears(to, &m);
    else if (m.to < FIRST_WORKER && (world.nodes[m.from].alive || draw(2) == 0))
        server_hears(to, &m);
}

static void move(void) {
    const int id = 1 + (int)draw(MOST_SERVERS + (uint64_t)world.workers_started);
    node *n = &world.nodes[id];
    const bool can_start = FIRST_WORKER + world.workers_started < NODES;
    if (can_start && draw(3000) == 0) {
        start_worker();
    } else if (can_start && id >= FIRST_WORKER && n->alive && draw(400) == 0) {
        leave(id);
        start_worker();
    } else if (world.in_flight_count > 0 && draw(2) == 0) {
        deliver();
    } else if (n->alive && draw(8) < n->haste) {
        if (n->shard != NULL) serve(id);
        else if (n->has_roster) (draw(2) == 0 ? relay : train)(id);
    }
}

static void begin(uint64_t seed) {
    memset(world.nodes, 0, sizeof world.nodes);
    world.seed = seed;
    world.draws = world.in_flight_count = world.steps_recorded = world.validations = 0;
    world.workers_started = world.ended = false;
    /* A norm that is never reached takes the path of clipping, and leaves the sums exact. */
    TEST_JOB(&world.job, TOY_SETTINGS, draw(2) == 0 ? "optimizer.clip_norm=1e9" : "seed=0");
    world.job.cluster.servers = 1 + (int64_t)draw(MOST_SERVERS);
    expect_ok(
        yk_lead_create(&(yk_lead_config){&world.job, .actor = act}, 0, &world.lead, test_error));
    world.nodes[LEAD] = (node){.alive = true, .haste = 1 + draw(8)};
    for (int id = 1; id <= world.job.cluster.servers; id++) {
        world.nodes[id] = (node){.alive = true, .haste = 1 + draw(8)};
        yk_lead_handle(world.lead,
                       &(yk_lead_event){YK_EVENT_JOIN, .peer = (uint64_t)id,
                                        .join = {"server", true, .is_resident = id == 1}});
    }
    for (uint64_t count = 1 + draw(4); count > 0; count--) start_worker();
}

static void check_and_end(void) {
    toy_values saved = {.count = 0};
    for (size_t chunk = 0; chunk < world.roster->chunks.count; chunk++) {
        const yk_shard *shard = world.nodes[1 + world.roster->owners[chunk]].shard;
        unpack(&saved, chunk, yk_shard_weights(shard, world.final_version, chunk)->bytes);
    }
    const toy_values expected = toy_expected(&world.timeline);
    expect(toy_equal(&saved, &expected));
    expect(world.steps_recorded == world.timeline.steps &&
           world.validations == world.timeline.epochs);
    for (node *n = world.nodes; n < world.nodes + NODES; n++) {
        yk_shard_destroy(n->shard);
        yk_session_free(&n->session);
    }
    yk_lead_destroy(world.lead);
    yk_roster_destroy(world.roster);
}

/* YOKE_SEEDS=FIRST:COUNT replays one seed, or runs many more. */
TEST(every_slice_counts_once_whatever_the_timing) {
    char *range = getenv("YOKE_SEEDS");
    const uint64_t first = range != NULL ? strtoull(range, &range, 10) : 0;
    const uint64_t count = range != NULL && *range == ':' ? strtoull(range + 1, NULL, 10) : 500;
    for (uint64_t seed = first; seed < first + count; seed++) {
        begin(seed);
        for (int moves = 0; !world.ended; moves++) {
            expect(moves < MOST_MOVES);
            move();
        }
        check_and_end();
    }
}

TEST_MAIN(RUN(every_slice_counts_once_whatever_the_timing))
