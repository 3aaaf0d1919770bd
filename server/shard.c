#include "server/shard.h"

#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "job/schedule.h"
#include "kernels/host/optimizer.h"
#include "server/tree.h"

/* Whatever is kept twice is indexed by the parity of its version. */
typedef struct {
    yk_blob *weights[2];
    yk_blob *moments[2][2]; /* By parity, then as the optimizer has them. */
    yk_blob *sum;
    yk_bitset slices; /* Those that are in the sum. */
    uint64_t slice_count;
    double weight;
    yk_tree tree; /* A reproducible job's way to the sum. */
} piece;

typedef struct {
    uint64_t updates[2]; /* How often it has been trained, which Adam's corrections go by. */
    bool used;
} segment_state;

struct yk_shard {
    const yk_job *job;
    const yk_roster *roster;
    yk_timeline timeline;
    const yk_host_math *math;

    yk_bitset owned, built;
    piece *pieces;           /* By chunk; only those owned are filled in. */
    segment_state *segments; /* Likewise. */
    double *squares;         /* Likewise: each chunk's part of `progress.sum_squares`. */
    yk_snapshot *held;       /* Also where a state that is being restored gathers. */
    bool is_empty, has_news;

    yk_moment moment;
    uint64_t step;   /* Being collected, or 0 before its first push. */
    size_t unsummed; /* Chunks that still lack a slice. */
    yk_shard_progress progress;
};

#define EACH_OWNED(chunk, shard)                                                                   \
    for (size_t chunk = 0; (chunk) < (shard)->roster->chunks.count; (chunk)++)                     \
        if (yk_bitset_has(&(shard)->owned, chunk))

static const yk_chunk *chunk_at(const yk_shard *shard, size_t chunk) {
    return &shard->roster->chunks.at[chunk];
}

static segment_state *state_of(yk_shard *shard, const yk_segment *segment) {
    return &shard->segments[segment - shard->roster->chunks.segments];
}

static void *place_in(const yk_blob *blob, const yk_segment *segment) {
    return (char *)blob->bytes + segment->chunk_offset;
}

static void reach(yk_shard *shard, yk_shard_stage stage) {
    shard->progress.stage = stage;
    shard->has_news = true;
}

static void begin_version(yk_shard *shard) {
    yk_bitset_clear(&shard->built);
    shard->step = shard->unsummed = 0;
    EACH_OWNED(chunk, shard) {
        piece *p = &shard->pieces[chunk];
        if (p->slice_count > 0) yk_bitset_clear(&p->slices);
        p->slice_count = 0;
        p->tree.count = 0;
        p->weight = shard->squares[chunk] = 0;
        if (chunk_at(shard, chunk)->frozen && !shard->is_empty) yk_bitset_add(&shard->built, chunk);
        else shard->unsummed++;
    }
    for (size_t i = 0; i < shard->roster->chunks.segment_count; i++)
        shard->segments[i].used = false;
    shard->progress.sum_squares = 0;
    shard->progress.stage = YK_SHARD_COLLECTING;
    if (shard->unsummed == 0) reach(shard, YK_SHARD_BUILT);
}

static yk_status piece_init(yk_shard *shard, piece *p, const yk_chunk *chunk, yk_error *err) {
    YK_TRY(yk_bitset_init(&p->slices, yk_timeline_most_slices(&shard->timeline), err));
    YK_TRY(yk_blob_renew(&p->weights[1], chunk->size_bytes, err));
    if (chunk->frozen) return YK_OK;
    YK_TRY(yk_blob_renew(&p->weights[0], chunk->size_bytes, err));
    YK_TRY(yk_blob_renew(&p->sum, chunk->size_bytes, err));
    for (int i = 0; i < 2 * yk_schedule_servers_moments(shard->job); i++)
        YK_TRY(yk_blob_renew(&p->moments[i % 2][i / 2], chunk->size_bytes, err));
    return YK_OK;
}

static yk_status shard_init(yk_shard *shard, uint32_t index, yk_error *err) {
    const yk_chunks *chunks = &shard->roster->chunks;
    YK_TRY(yk_timeline_make(shard->job, shard->roster->catalog, &shard->timeline, err));
    YK_TRY(yk_bitset_init(&shard->owned, chunks->count, err));
    YK_TRY(yk_bitset_init(&shard->built, chunks->count, err));
    YK_TRY(YK_NEW(shard->segments, chunks->segment_count, err));
    YK_TRY(YK_NEW(shard->pieces, chunks->count, err));
    YK_TRY(YK_NEW(shard->squares, chunks->count, err));
    YK_TRY(yk_snapshot_create(shard->job, shard->roster->catalog, &shard->held, err));
    shard->progress.chunk_squares = shard->squares;
    shard->progress.chunk_count = yk_job_needs_exact_norm(shard->job) ? chunks->count : 0;
    shard->is_empty = shard->has_news = true;
    for (size_t chunk = 0; chunk < chunks->count; chunk++) {
        if (shard->roster->owners[chunk] != index) continue;
        yk_bitset_add(&shard->owned, chunk);
        YK_TRY(piece_init(shard, &shard->pieces[chunk], &chunks->at[chunk], err));
    }
    begin_version(shard);
    return YK_OK;
}

yk_status yk_shard_create(const yk_job *job, const yk_roster *roster, uint32_t index,
                          yk_moment moment, yk_shard **out, yk_error *err) {
    yk_shard *shard = NULL;
    YK_TRY(YK_NEW(shard, 1, err));
    *shard = (yk_shard){
        .job = job, .roster = roster, .moment = moment, .math = yk_host_math_for(yk_isa_best())};
    YK_HAND_OVER(shard_init(shard, index, err), shard, out, yk_shard_destroy);
}

void yk_shard_destroy(yk_shard *shard) {
    if (shard == NULL) return;
    for (size_t chunk = 0; shard->pieces != NULL && chunk < shard->roster->chunks.count; chunk++) {
        piece *p = &shard->pieces[chunk];
        for (int i = 0; i < 2; i++) yk_blob_release(p->weights[i]);
        for (int i = 0; i < 4; i++) yk_blob_release(p->moments[i % 2][i / 2]);
        yk_blob_release(p->sum);
        yk_bitset_free(&p->slices);
        yk_tree_free(&p->tree);
    }
    yk_bitset_free(&shard->owned);
    yk_bitset_free(&shard->built);
    yk_snapshot_destroy(shard->held);
    yk_free(shard->squares);
    yk_free(shard->pieces);
    yk_free(shard->segments);
    yk_free(shard);
}

yk_status yk_shard_advance(yk_shard *shard, yk_moment moment, yk_error *err) {
    if (!yk_moment_is_after(moment, shard->moment)) return YK_OK;
    const bool commits = moment.version == shard->moment.version + 1;
    if (commits ? shard->progress.stage != YK_SHARD_BUILT : moment.version != shard->moment.version)
        return yk_fail_protocol(err, "a version was committed that this shard has not built");
    shard->is_empty &= !commits;
    shard->moment = moment;
    begin_version(shard);
    return YK_OK;
}

static yk_trained_state trained_state(const piece *p, const yk_segment *segment, uint64_t version) {
    yk_trained_state state = {.weights = place_in(p->weights[version % 2], segment)};
    for (int i = 0; i < 2; i++)
        if (p->moments[version % 2][i] != NULL)
            state.moments[i] = place_in(p->moments[version % 2][i], segment);
    return state;
}

static void carry_over(yk_trained_state from, yk_trained_state to, size_t size_bytes) {
    memcpy(to.weights, from.weights, size_bytes);
    for (int i = 0; i < 2; i++)
        if (to.moments[i] != NULL && from.moments[i] != NULL)
            memcpy(to.moments[i], from.moments[i], size_bytes);
}

static void build_segment(yk_shard *shard, const piece *p, const yk_segment *segment,
                          double clip_scale) {
    const yk_tensor *tensor = &shard->roster->catalog->tensors[segment->tensor];
    const uint64_t version = shard->moment.version;
    const yk_trained_state from = trained_state(p, segment, version);
    const yk_trained_state to = trained_state(p, segment, version + 1);
    const float *sum = place_in(p->sum, segment);
    const size_t floats = segment->size_bytes / sizeof(float);
    segment_state *state = state_of(shard, segment);
    const bool changes = state->used && (tensor->role != YK_TRAINED || p->weight > 0);
    const uint64_t updates = state->updates[(version + 1) % 2] =
        state->updates[version % 2] + changes;

    if (!changes) {
        carry_over(from, to, segment->size_bytes);
    } else if (tensor->role == YK_TRAINED) {
        const yk_optimizer optimizer =
            yk_schedule_servers_optimizer(shard->job, shard->step, shard->timeline.steps);
        yk_optimizer_apply(shard->math, &optimizer,
                           (yk_gradient){sum, floats, clip_scale / p->weight, updates}, from, to);
    } else if (tensor->role == YK_STATISTIC) {
        const float samples = (float)yk_timeline_batch(&shard->timeline, shard->step).samples.count;
        for (size_t i = 0; i < floats; i++)
            to.weights[i] =
                from.weights[i] + tensor->momentum * (sum[i] / samples - from.weights[i]);
    } else {
        const uint64_t *before = (const uint64_t *)from.weights;
        uint64_t *after = (uint64_t *)to.weights;
        for (size_t i = 0; i < segment->size_bytes / sizeof *after; i++) after[i] = before[i] + 1;
    }
}

static yk_blob **part_of(const yk_shard *shard, size_t chunk, uint64_t version, int part) {
    piece *p = &shard->pieces[chunk];
    if (part > 0) return &p->moments[version % 2][part - 1];
    return &p->weights[chunk_at(shard, chunk)->frozen ? 1 : version % 2];
}

static yk_status build(yk_shard *shard, size_t chunk, double clip_scale, yk_error *err) {
    piece *p = &shard->pieces[chunk];
    for (int part = 0; part < yk_snapshot_part_count(shard->held, chunk); part++)
        YK_TRY(yk_blob_renew(part_of(shard, chunk, shard->moment.version + 1, part),
                             p->sum->size_bytes, err));
    YK_EACH_SEGMENT(segment, &shard->roster->chunks, chunk_at(shard, chunk)->segments) {
        build_segment(shard, p, segment, clip_scale);
    }
    yk_bitset_add(&shard->built, chunk);
    return YK_OK;
}

/* Of the chunk's part of the mean gradient. Statistics count only if they spoil it. */
static double sum_squares_of(yk_shard *shard, size_t chunk) {
    const piece *p = &shard->pieces[chunk];
    double total = 0;
    YK_EACH_SEGMENT(segment, &shard->roster->chunks, chunk_at(shard, chunk)->segments) {
        const yk_role role = shard->roster->catalog->tensors[segment->tensor].role;
        if (role == YK_COUNTER || (role == YK_TRAINED && p->weight == 0)) continue;
        const double squares = shard->math->sum_squares(place_in(p->sum, segment),
                                                        segment->size_bytes / sizeof(float));
        if (!isfinite(squares)) return NAN;
        if (role == YK_TRAINED) total += squares / (p->weight * p->weight);
    }
    return total;
}

static yk_status complete(yk_shard *shard, size_t chunk, yk_error *err) {
    const bool waits_for_clip = shard->job->optimizer.clip_norm > 0;
    shard->squares[chunk] = sum_squares_of(shard, chunk);
    if (!waits_for_clip && isfinite(shard->squares[chunk])) YK_TRY(build(shard, chunk, 1, err));
    if (--shard->unsummed > 0) return YK_OK;
    /* In the chunks' order and not as they arrived, since addition is not associative. */
    EACH_OWNED(each, shard) shard->progress.sum_squares += shard->squares[each];
    const bool built = !waits_for_clip && isfinite(shard->progress.sum_squares);
    reach(shard, built ? YK_SHARD_BUILT : YK_SHARD_SUMMED);
    return YK_OK;
}

static yk_status seed(yk_shard *shard, size_t chunk, yk_bytes tensor, yk_error *err) {
    if (yk_bitset_has(&shard->built, chunk)) return YK_OK;
    YK_TRY(yk_blob_renew(&shard->pieces[chunk].weights[1], tensor.size, err));
    memcpy(shard->pieces[chunk].weights[1]->bytes, tensor.data, tensor.size);
    yk_bitset_add(&shard->built, chunk);
    if (--shard->unsummed == 0) reach(shard, YK_SHARD_BUILT);
    return YK_OK;
}

static bool is_sound_gradient(const yk_shard *shard, const Yk__Push *push) {
    const yk_chunk *chunk = chunk_at(shard, push->chunk);
    if (shard->is_empty || (shard->job->reproducible && push->slice_count != 1)) return false;
    if (chunk->frozen || !isfinite(push->weight) || push->weight < 0) return false;
    if (push->step < 1 || push->step > shard->timeline.steps) return false;
    if (shard->step != 0 && push->step != shard->step) return false;
    for (size_t i = 0; i < push->n_unused; i++)
        if (push->unused[i] >= chunk->segments.count ||
            (i > 0 && push->unused[i] <= push->unused[i - 1]))
            return false;
    return yk_range_is_within((yk_range){push->first_slice, push->slice_count},
                              yk_timeline_batch(&shard->timeline, push->step).slices);
}

static void mark_used(yk_shard *shard, const Yk__Push *push) {
    const yk_range segments = chunk_at(shard, push->chunk)->segments;
    for (size_t i = 0, unused = 0; i < segments.count; i++) {
        if (unused < push->n_unused && push->unused[unused] == i) unused++;
        else shard->segments[segments.first + i].used = true;
    }
}

static yk_status check_chunk(const yk_shard *shard, size_t chunk, yk_bytes tensor, yk_error *err) {
    if (chunk < shard->roster->chunks.count && yk_bitset_has(&shard->owned, chunk) &&
        tensor.size == chunk_at(shard, chunk)->size_bytes)
        return YK_OK;
    return yk_fail_protocol(err, "a pushed chunk does not match the roster");
}

static yk_status add_to_sum(yk_shard *shard, piece *p, const Yk__Push *push, uint64_t slices,
                            yk_bytes tensor, yk_error *err) {
    if (!shard->job->reproducible) {
        if (p->slice_count == 0) memcpy(p->sum->bytes, tensor.data, tensor.size);
        else shard->math->add(p->sum->bytes, tensor.data, tensor.size / sizeof(float));
        p->weight += push->weight;
        return YK_OK;
    }
    YK_TRY(
        yk_tree_add(&p->tree, shard->math, push->first_slice, slices, tensor, push->weight, err));
    if (p->slice_count + 1 < slices) return YK_OK;
    memcpy(p->sum->bytes, p->tree.nodes->sum->bytes, tensor.size);
    p->weight = p->tree.nodes->weight;
    return YK_OK;
}

yk_status yk_shard_push(yk_shard *shard, yk_moment moment, const Yk__Push *push, yk_bytes tensor,
                        yk_error *err) {
    if (!yk_moment_equal(moment, shard->moment)) return YK_OK;
    YK_TRY(check_chunk(shard, push->chunk, tensor, err));
    if (moment.version == 0) return seed(shard, push->chunk, tensor, err);
    if (!is_sound_gradient(shard, push))
        return yk_fail_protocol(err, "a push does not fit its step");

    piece *p = &shard->pieces[push->chunk];
    const uint64_t end = push->first_slice + push->slice_count;
    for (uint64_t slice = push->first_slice; slice < end; slice++)
        if (yk_bitset_has(&p->slices, slice)) return YK_OK;
    for (uint64_t slice = push->first_slice; slice < end; slice++) yk_bitset_add(&p->slices, slice);

    const uint64_t slices = yk_timeline_batch(&shard->timeline, push->step).slices;
    YK_TRY(add_to_sum(shard, p, push, slices, tensor, err));
    mark_used(shard, push);
    shard->step = push->step;
    p->slice_count += push->slice_count;
    if (p->slice_count < slices) return YK_OK;
    return complete(shard, push->chunk, err);
}

yk_status yk_shard_clip(yk_shard *shard, yk_moment moment, double scale, yk_error *err) {
    if (!yk_moment_equal(moment, shard->moment) || shard->progress.stage != YK_SHARD_SUMMED)
        return YK_OK;
    EACH_OWNED(chunk, shard) {
        if (!yk_bitset_has(&shard->built, chunk)) YK_TRY(build(shard, chunk, scale, err));
    }
    reach(shard, YK_SHARD_BUILT);
    return YK_OK;
}

yk_status yk_shard_restore(yk_shard *shard, yk_moment moment, const Yk__State *state,
                           yk_bytes tensor, yk_error *err) {
    if (!yk_moment_equal(moment, shard->moment) || !shard->is_empty) return YK_OK;
    YK_TRY(check_chunk(shard, state->chunk, tensor, err));
    if (yk_bitset_has(&shard->built, state->chunk)) return YK_OK;
    YK_TRY(yk_snapshot_put(shard->held, state, tensor.data, err));
    yk_blob **parts = &shard->held->parts[(size_t)state->chunk * YK_PARTS];
    const int count = yk_snapshot_part_count(shard->held, state->chunk);
    for (int part = 0; part < count; part++)
        if (parts[part] == NULL) return YK_OK;

    for (int part = 0; part < count; part++) {
        yk_blob **place = part_of(shard, state->chunk, moment.version + 1, part);
        yk_blob_release(*place);
        *place = yk_blob_retain(parts[part]);
    }
    const yk_range segments = chunk_at(shard, state->chunk)->segments;
    for (size_t i = segments.first; i < segments.first + segments.count; i++)
        shard->segments[i].updates[(moment.version + 1) % 2] = shard->held->updates[i];
    yk_bitset_add(&shard->built, state->chunk);
    if (--shard->unsummed > 0) return YK_OK;
    yk_snapshot_clear(shard->held);
    reach(shard, YK_SHARD_BUILT);
    return YK_OK;
}

void yk_shard_hold(yk_shard *shard, uint64_t id) {
    const uint64_t version = shard->moment.version;
    if (id != 0 && id == shard->progress.hold) return;
    yk_snapshot_clear(shard->held);
    if (id == 0 || shard->is_empty) return;
    EACH_OWNED(chunk, shard) {
        for (int part = 0; part < yk_snapshot_part_count(shard->held, chunk); part++)
            yk_snapshot_share(shard->held, chunk * YK_PARTS + (size_t)part,
                              *part_of(shard, chunk, version, part));
    }
    for (size_t i = 0; i < shard->roster->chunks.segment_count; i++)
        shard->held->updates[i] = shard->segments[i].updates[version % 2];
    shard->progress.hold = id;
    shard->has_news = true;
}

const yk_snapshot *yk_shard_held(const yk_shard *shard) { return shard->held; }

yk_moment yk_shard_moment(const yk_shard *shard) { return shard->moment; }

bool yk_shard_take_progress(yk_shard *shard, yk_shard_progress *out) {
    if (!shard->has_news) return false;
    shard->has_news = false;
    *out = shard->progress;
    return true;
}

const yk_bitset *yk_shard_ready(const yk_shard *shard, uint64_t version) {
    if (version == shard->moment.version + 1) return &shard->built;
    return !shard->is_empty && version == shard->moment.version ? &shard->owned : NULL;
}

yk_blob *yk_shard_weights(const yk_shard *shard, uint64_t version, size_t chunk) {
    return *part_of(shard, chunk, version, 0);
}
