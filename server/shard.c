#include "server/shard.h"

#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "job/schedule.h"
#include "job/tuning.h"
#include "kernels/host/optimizer.h"
#include "server/sums.h"

/* Whatever is kept twice is indexed by the parity of its version. A frozen chunk is kept once, as
 * if every version were odd. */
typedef struct {
    yk_blob *weights[2];
    yk_blob *moments[2][2]; /* By parity, then as the optimizer has them. */
    /* With a codec, workers hold a copy that follows the weights by coded changes. */
    yk_blob *copies[2], *changes[2];
    bool has_change[2];
    bool is_summed;
} piece;

struct yk_shard {
    const yk_job *job;
    const yk_roster *roster;
    yk_timeline timeline;
    const yk_group **groups; /* By tensor. */

    yk_bitset owned, built;
    piece *pieces;          /* By chunk; only those owned are filled in. */
    double *squares;        /* Likewise: each chunk's part of `progress.sum_squares`. */
    uint64_t (*updates)[2]; /* By segment: how often it has been trained, for Adam's corrections. */
    yk_sums sums[YK_MOST_STALENESS + 1]; /* Of the rounds that may be pushed, by version. */
    yk_snapshot *held;                   /* Also where a state that is being restored gathers. */
    bool is_empty, has_news;

    yk_moment moment;
    size_t unsummed; /* Chunks that still lack a slice. */
    yk_shard_progress progress;
};

#define EACH_OWNED(chunk, shard)                                                                   \
    for (size_t chunk = 0; (chunk) < (shard)->roster->chunks.count; (chunk)++)                     \
        if (yk_bitset_has(&(shard)->owned, chunk))

static const yk_chunk *chunk_at(const yk_shard *shard, size_t chunk) {
    return &shard->roster->chunks.at[chunk];
}

static yk_sums *sums_from(yk_shard *shard, uint64_t version) {
    return &shard->sums[version % (shard->timeline.staleness + 1)];
}

static void reach(yk_shard *shard, yk_shard_stage stage) {
    shard->progress.stage = stage;
    shard->has_news = true;
}

static void begin_version(yk_shard *shard) {
    yk_bitset_clear(&shard->built);
    shard->unsummed = 0;
    EACH_OWNED(chunk, shard) {
        shard->pieces[chunk].is_summed = false;
        shard->squares[chunk] = 0;
        if (chunk_at(shard, chunk)->frozen && !shard->is_empty) yk_bitset_add(&shard->built, chunk);
        else shard->unsummed++;
    }
    shard->progress.sum_squares = 0;
    shard->progress.stage = YK_SHARD_COLLECTING;
    if (shard->unsummed == 0) reach(shard, YK_SHARD_BUILT);
}

static yk_status piece_init(yk_shard *shard, piece *p, const yk_chunk *chunk, yk_error *err) {
    const int moments = chunk->is_constant ? 0 : yk_schedule_servers_moments(shard->job);
    for (int parity = chunk->frozen; parity < 2; parity++) {
        YK_TRY(yk_blob_renew(&p->weights[parity], chunk->size_bytes, err));
        for (int i = 0; i < moments; i++)
            YK_TRY(yk_blob_renew(&p->moments[parity][i], chunk->size_bytes, err));
    }
    for (int i = 0; i < 2 && !chunk->frozen && yk_job_codes_pulls(shard->job); i++) {
        YK_TRY(yk_blob_renew(&p->copies[i], chunk->size_bytes, err));
        YK_TRY(yk_blob_renew(&p->changes[i], chunk->code_bytes, err));
    }
    return YK_OK;
}

static yk_status shard_init(yk_shard *shard, uint32_t index, yk_error *err) {
    const yk_chunks *chunks = &shard->roster->chunks;
    const size_t stage = shard->roster->stage;
    YK_TRY(yk_timeline_make(shard->job, shard->roster->catalog, &shard->timeline, err));
    YK_TRY(yk_tuning_groups(yk_job_stage(shard->job, stage), shard->roster->catalog, &shard->groups,
                            err));
    YK_TRY(yk_bitset_init(&shard->owned, chunks->count, err));
    YK_TRY(yk_bitset_init(&shard->built, chunks->count, err));
    YK_TRY(YK_NEW(shard->updates, chunks->segment_count, err));
    YK_TRY(YK_NEW(shard->pieces, chunks->count, err));
    YK_TRY(YK_NEW(shard->squares, chunks->count, err));
    YK_TRY(yk_snapshot_create(shard->job, shard->roster->catalog, &shard->held, err));
    shard->progress.chunk_squares = shard->squares;
    shard->progress.chunk_count = yk_job_needs_exact_norm(shard->job, stage) ? chunks->count : 0;
    shard->is_empty = shard->has_news = true;
    for (size_t chunk = 0; chunk < chunks->count; chunk++) {
        if (shard->roster->owners[chunk] != index) continue;
        yk_bitset_add(&shard->owned, chunk);
        YK_TRY(piece_init(shard, &shard->pieces[chunk], &chunks->at[chunk], err));
    }
    for (uint64_t i = 0; i <= shard->timeline.staleness; i++) {
        shard->sums[i] = (yk_sums){shard->job, shard->roster, .timeline = &shard->timeline};
        YK_TRY(yk_sums_init(&shard->sums[i], &shard->owned, err));
    }
    begin_version(shard);
    return YK_OK;
}

yk_status yk_shard_create(const yk_job *job, const yk_roster *roster, uint32_t index,
                          yk_moment moment, yk_shard **out, yk_error *err) {
    yk_shard *shard = NULL;
    YK_TRY(YK_NEW(shard, 1, err));
    *shard = (yk_shard){.job = job, .roster = roster, .moment = moment};
    YK_HAND_OVER(shard_init(shard, index, err), shard, out, yk_shard_destroy);
}

void yk_shard_destroy(yk_shard *shard) {
    if (shard == NULL) return;
    for (size_t chunk = 0; shard->pieces != NULL && chunk < shard->roster->chunks.count; chunk++) {
        piece *p = &shard->pieces[chunk];
        for (int i = 0; i < 2; i++) {
            yk_blob_release(p->weights[i]);
            yk_blob_release(p->copies[i]);
            yk_blob_release(p->changes[i]);
        }
        for (int i = 0; i < 4; i++) yk_blob_release(p->moments[i % 2][i / 2]);
    }
    for (size_t i = 0; i < YK_COUNT(shard->sums); i++) yk_sums_free(&shard->sums[i]);
    yk_bitset_free(&shard->owned);
    yk_bitset_free(&shard->built);
    yk_snapshot_destroy(shard->held);
    yk_free(shard->groups);
    yk_free(shard->squares);
    yk_free(shard->pieces);
    yk_free(shard->updates);
    yk_free(shard);
}

static yk_trained_state trained_state(const piece *p, const yk_segment *segment, uint64_t version) {
    yk_trained_state state = {.weights = yk_segment_in(segment, p->weights[version % 2]->bytes)};
    for (int i = 0; i < 2; i++)
        if (p->moments[version % 2][i] != NULL)
            state.moments[i] = yk_segment_in(segment, p->moments[version % 2][i]->bytes);
    return state;
}

static void carry_over(yk_trained_state from, yk_trained_state to, size_t size_bytes) {
    memcpy(to.weights, from.weights, size_bytes);
    for (int i = 0; i < 2; i++)
        if (to.moments[i] != NULL && from.moments[i] != NULL)
            memcpy(to.moments[i], from.moments[i], size_bytes);
}

static yk_optimizer optimizer_of(const yk_shard *shard, size_t tensor, uint64_t step) {
    if (shard->job->sync.mode == YK_LOCAL) return yk_schedule_outer_optimizer(shard->job);
    return yk_timeline_optimizer(&shard->timeline, shard->job, shard->groups[tensor], step);
}

/* In `local` mode the workers have moved the statistics already, and what is left is to average
 * them. */
static void build_segment(yk_shard *shard, const yk_segment *segment, double clip_scale) {
    const yk_tensor *tensor = &shard->roster->catalog->tensors[segment->tensor];
    const uint64_t version = shard->moment.version;
    const yk_sums *sums = sums_from(shard, version);
    const yk_trained_state from = trained_state(&shard->pieces[segment->chunk], segment, version);
    const yk_trained_state to = trained_state(&shard->pieces[segment->chunk], segment, version + 1);
    const float *sum = yk_segment_in(segment, sums->at[segment->chunk].values->bytes);
    const double weight = sums->at[segment->chunk].weight;
    const size_t floats = segment->size_bytes / sizeof(float),
                 index = yk_segment_index(&shard->roster->chunks, segment);
    const bool changes =
        yk_bitset_has(&sums->used, index) && (tensor->role != YK_TRAINED || weight > 0);
    const uint64_t updates = shard->updates[index][(version + 1) % 2] =
        shard->updates[index][version % 2] + changes;

    if (!changes) {
        carry_over(from, to, segment->size_bytes);
    } else if (tensor->role == YK_TRAINED) {
        const yk_optimizer optimizer = optimizer_of(shard, segment->tensor, sums->steps.last);
        yk_optimizer_apply(sums->math, &optimizer,
                           (yk_gradient){sum, floats, clip_scale / weight, updates}, from, to);
    } else if (tensor->role == YK_STATISTIC) {
        const yk_range all = {0, sums->at[segment->chunk].slice_count};
        yk_statistic_move(to.weights, from.weights, sum, floats,
                          (float)yk_timeline_samples(&shard->timeline, sums->steps, all).count,
                          shard->job->sync.mode == YK_LOCAL ? 1 : tensor->momentum);
    } else {
        yk_counter_add((uint64_t *)to.weights, (const uint64_t *)from.weights, floats / 2,
                       1 + sums->steps.earlier);
    }
}

static yk_blob **part_of(const yk_shard *shard, size_t chunk, uint64_t version, int part) {
    piece *p = &shard->pieces[chunk];
    const size_t parity = chunk_at(shard, chunk)->frozen ? 1 : version % 2;
    return part > 0 ? &p->moments[parity][part - 1] : &p->weights[parity];
}

static yk_blob *workers_copy(const yk_shard *shard, size_t chunk, uint64_t version) {
    const piece *p = &shard->pieces[chunk];
    return p->has_change[version % 2] ? p->copies[version % 2] : *part_of(shard, chunk, version, 0);
}

/* What rounding leaves between the copy and the weights is part of the next change. The last
 * version is not coded, so that workers end with the model itself. */
static yk_status code_change(yk_shard *shard, size_t chunk, yk_error *err) {
    const yk_sums *sums = sums_from(shard, shard->moment.version);
    const size_t next = (shard->moment.version + 1) % 2;
    piece *p = &shard->pieces[chunk];
    p->has_change[next] =
        yk_job_codes_pulls(shard->job) && sums->steps.last < shard->timeline.steps;
    if (!p->has_change[next]) return YK_OK;
    YK_TRY(yk_blob_renew(&p->copies[next], chunk_at(shard, chunk)->size_bytes, err));
    YK_TRY(yk_blob_renew(&p->changes[next], chunk_at(shard, chunk)->code_bytes, err));
    YK_EACH_SEGMENT(segment, &shard->roster->chunks, chunk_at(shard, chunk)->segments) {
        uint8_t *code = (uint8_t *)p->changes[next]->bytes + segment->code_offset;
        float *copy = yk_segment_in(segment, p->copies[next]->bytes);
        const float *weights = yk_segment_in(segment, p->weights[next]->bytes);
        const float *before =
            yk_segment_in(segment, workers_copy(shard, chunk, shard->moment.version)->bytes);
        if (segment->codec == YK_CODEC_NONE)
            memcpy(code, memcpy(copy, weights, segment->size_bytes), segment->size_bytes);
        else
            sums->codecs->chase(segment->codec, code, copy, before, weights,
                                segment->size_bytes / sizeof(float));
    }
    return YK_OK;
}

static yk_status build(yk_shard *shard, size_t chunk, double clip_scale, yk_error *err) {
    for (int part = 0; part < yk_snapshot_part_count(shard->held, chunk); part++)
        YK_TRY(yk_blob_renew(part_of(shard, chunk, shard->moment.version + 1, part),
                             chunk_at(shard, chunk)->size_bytes, err));
    YK_EACH_SEGMENT(segment, &shard->roster->chunks, chunk_at(shard, chunk)->segments) {
        build_segment(shard, segment, clip_scale);
    }
    yk_bitset_add(&shard->built, chunk);
    return code_change(shard, chunk, err);
}

static yk_status complete_if_whole(yk_shard *shard, size_t chunk, yk_error *err) {
    const yk_sums *sums = sums_from(shard, shard->moment.version);
    const bool waits_for_clip = yk_job_servers_clip(shard->job, shard->roster->stage);
    if (shard->pieces[chunk].is_summed || !yk_sums_are_whole(sums, chunk)) return YK_OK;
    shard->pieces[chunk].is_summed = true;
    shard->squares[chunk] = yk_sums_squares(sums, chunk);
    if (!waits_for_clip && isfinite(shard->squares[chunk])) YK_TRY(build(shard, chunk, 1, err));
    if (--shard->unsummed > 0) return YK_OK;
    /* In the chunks' order and not as they arrived, since addition is not associative. */
    EACH_OWNED(each, shard) shard->progress.sum_squares += shard->squares[each];
    const bool built = !waits_for_clip && isfinite(shard->progress.sum_squares);
    reach(shard, built ? YK_SHARD_BUILT : YK_SHARD_SUMMED);
    return YK_OK;
}

yk_status yk_shard_advance(yk_shard *shard, yk_moment moment, yk_error *err) {
    if (!yk_moment_is_after(moment, shard->moment)) return YK_OK;
    const bool commits = moment.version == shard->moment.version + 1;
    if (commits ? shard->progress.stage != YK_SHARD_BUILT : moment.version != shard->moment.version)
        return yk_fail_protocol(err, "a version was committed that this shard has not built");
    const uint64_t dropped =
        moment.attempt != shard->moment.attempt ? 1 + shard->timeline.staleness : 1;
    for (uint64_t i = 0; i < dropped; i++)
        yk_sums_clear(sums_from(shard, shard->moment.version + i));
    shard->is_empty &= !commits;
    shard->moment = moment;
    begin_version(shard);
    EACH_OWNED(chunk, shard) YK_TRY(complete_if_whole(shard, chunk, err));
    return YK_OK;
}

static yk_status check_chunk(const yk_shard *shard, size_t chunk, yk_bytes tensor, yk_error *err) {
    if (chunk < shard->roster->chunks.count && yk_bitset_has(&shard->owned, chunk) &&
        tensor.size == chunk_at(shard, chunk)->size_bytes)
        return YK_OK;
    return yk_fail_protocol(err, "a pushed chunk does not match the roster");
}

static yk_status seed(yk_shard *shard, size_t chunk, yk_bytes tensor, yk_error *err) {
    YK_TRY(check_chunk(shard, chunk, tensor, err));
    if (yk_bitset_has(&shard->built, chunk)) return YK_OK;
    YK_TRY(yk_blob_renew(&shard->pieces[chunk].weights[1], tensor.size, err));
    memcpy(shard->pieces[chunk].weights[1]->bytes, tensor.data, tensor.size);
    yk_bitset_add(&shard->built, chunk);
    if (--shard->unsummed == 0) reach(shard, YK_SHARD_BUILT);
    return YK_OK;
}

yk_status yk_shard_push(yk_shard *shard, yk_moment moment, const Yk__Push *push, yk_bytes tensor,
                        yk_error *err) {
    if (moment.attempt != shard->moment.attempt || push->version < shard->moment.version)
        return YK_OK;
    if (push->version == 0) return seed(shard, push->chunk, tensor, err);
    if (shard->is_empty || push->version - shard->moment.version > shard->timeline.staleness)
        return yk_fail_protocol(err, "a push is further ahead than `sync.staleness` allows");
    YK_TRY(yk_sums_add(sums_from(shard, push->version), push, tensor, err));
    return complete_if_whole(shard, push->chunk, err);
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

    /* A stage starts with the zeros that the shard was made with. */
    const bool is_fresh = shard->roster->is_fresh;
    for (int part = 0; part < (is_fresh ? 1 : count); part++) {
        yk_blob **place = part_of(shard, state->chunk, moment.version + 1, part);
        yk_blob_release(*place);
        *place = yk_blob_retain(parts[part]);
    }
    const yk_range segments = chunk_at(shard, state->chunk)->segments;
    for (size_t i = segments.first; !is_fresh && i < segments.first + segments.count; i++)
        shard->updates[i][0] = shard->updates[i][1] = shard->held->updates[i];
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
        shard->held->updates[i] = shard->updates[i][version % 2];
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
    const bool will_do = shard->timeline.staleness > 0 ? version <= shard->moment.version
                                                       : version == shard->moment.version;
    return will_do && !shard->is_empty ? &shard->owned : NULL;
}

yk_blob *yk_shard_weights(const yk_shard *shard, uint64_t version, size_t chunk) {
    return workers_copy(shard, chunk, YK_MAX(version, shard->moment.version));
}

yk_blob *yk_shard_change(const yk_shard *shard, uint64_t version, size_t chunk) {
    const piece *p = &shard->pieces[chunk];
    return p->has_change[version % 2] ? p->changes[version % 2] : NULL;
}
