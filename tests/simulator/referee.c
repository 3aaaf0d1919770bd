#include "tests/simulator/referee.h"

#include <inttypes.h>
#include <string.h>

#include "tests/simulator/world.h"

enum { MOST_STEPS = 16 };

static struct {
    yk_timeline timeline;
    yk_chunks chunks;
    toy_state after[MOST_STEPS + 1]; /* By step. */
} truth;

void sim_referee_begin(const yk_job *job, const yk_catalog *catalog) {
    yk_error err;
    if (truth.timeline.train_samples == catalog->train_samples) return;
    yk_chunks_free(&truth.chunks);
    sim_expect(yk_chunks_make(catalog, (size_t)job->cluster.chunk_bytes, &truth.chunks, &err) ==
               YK_OK);
    sim_expect(yk_timeline_make(job, catalog, &truth.timeline, &err) == YK_OK &&
               truth.timeline.steps <= MOST_STEPS);
    truth.after[0] = (toy_state){.weights = toy_initial()};
    for (uint64_t step = 1; step <= truth.timeline.steps; step++)
        truth.after[step] = toy_step(&truth.timeline, step, truth.after[step - 1]);
}

static uint64_t version_after(uint64_t step) { return step + (step < TOY_SPOILT_STEP); }

static void check_part(uint64_t step, size_t chunk, int part, const char *bytes) {
    toy_values *values = part == 0 ? &truth.after[step].weights : &truth.after[step].momentum;
    YK_EACH_SEGMENT(segment, &truth.chunks, truth.chunks.at[chunk].segments) {
        const char *wanted = (char *)toy_tensor(values, segment->tensor) + segment->tensor_offset;
        sim_require(memcmp(bytes + segment->chunk_offset, wanted, segment->size_bytes) == 0,
                    "chunk %zu is wrong after step %" PRIu64, chunk, step);
    }
}

void sim_referee_hear(const Yk__Message *message, const yk_blob *tensor) {
    if (message->body_case != YK__MESSAGE__BODY_WEIGHTS) return;
    const uint64_t version = message->weights->version;
    /* Chunks of the step that is then skipped may go out early, under the number of the next. */
    if (version == TOY_SPOILT_STEP + 1 && message->version < version) return;
    check_part(version - (version <= TOY_SPOILT_STEP), message->weights->chunk, 0, tensor->bytes);
}

double sim_loss_of(const toy_values *weights, yk_range samples) {
    double loss = 0;
    for (uint64_t i = samples.first; i < samples.first + samples.count; i++)
        loss += (double)(i * i) + (double)weights->count;
    return loss;
}

static uint64_t lines_after(uint64_t step, bool is_validated) {
    return step + (step - (step > 0)) / truth.timeline.steps_per_epoch + is_validated;
}

uint64_t sim_referee_line_count(void) { return lines_after(truth.timeline.steps, true); }

void sim_referee_read(uint64_t line, const yk_record *record) {
    const bool validates = record->kind == YK_TASK_VALIDATE;
    const yk_range samples = validates ? (yk_range){0, truth.timeline.valid_samples}
                                       : yk_timeline_batch(&truth.timeline, record->step).samples;
    const double loss = sim_loss_of(&truth.after[record->step - !validates].weights, samples);
    sim_require(line + 1 == lines_after(record->step, validates), "step %" PRIu64 " is out of turn",
                record->step);
    sim_require(record->samples == samples.count && record->loss == loss / (double)samples.count,
                "the record of step %" PRIu64 " is not of its samples and weights", record->step);
    sim_expect(record->skipped == (!validates && record->step == TOY_SPOILT_STEP));
}

static void check_snapshot(const yk_snapshot *snapshot, uint64_t step) {
    sim_expect(snapshot->missing == 0);
    for (size_t i = 0; i < snapshot->size; i++)
        if (snapshot->parts[i] != NULL)
            check_part(step, i / YK_PARTS, (int)(i % YK_PARTS), snapshot->parts[i]->bytes);
    sim_expect(snapshot->updates[0] == version_after(step) - 1);
}

void sim_referee_inspect(const yk_checkpoint *checkpoint) {
    const yk_position *p = &checkpoint->position;
    sim_expect(p->version == version_after(p->step) &&
               p->records == lines_after(p->step, p->is_validated));
    check_snapshot(checkpoint->snapshot, p->step);
}

void sim_referee_inspect_model(const yk_snapshot *snapshot) {
    check_snapshot(snapshot, truth.timeline.steps);
}

void sim_referee_inspect_weights(const toy_values *weights) {
    sim_expect(toy_equal(weights, &truth.after[truth.timeline.steps].weights));
}
