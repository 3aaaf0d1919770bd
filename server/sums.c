#include "server/sums.h"

#include <math.h>

#include "proto/wire.h"

yk_status yk_sums_init(yk_sums *sums, const yk_bitset *owned, yk_error *err) {
    const yk_chunks *chunks = &sums->roster->chunks;
    sums->math = yk_host_math_for(yk_isa_best());
    sums->codecs = yk_host_codecs_for(yk_isa_best());
    YK_TRY(yk_bitset_init(&sums->used, chunks->segment_count, err));
    YK_TRY(YK_NEW(sums->at, chunks->count, err));
    for (size_t chunk = 0; chunk < chunks->count; chunk++) {
        if (!yk_bitset_has(owned, chunk) || chunks->at[chunk].frozen) continue;
        YK_TRY(
            yk_bitset_init(&sums->at[chunk].slices, yk_timeline_most_slices(sums->timeline), err));
        YK_TRY(yk_blob_renew(&sums->at[chunk].values, chunks->at[chunk].size_bytes, err));
    }
    return YK_OK;
}

void yk_sums_free(yk_sums *sums) {
    for (size_t chunk = 0; sums->at != NULL && chunk < sums->roster->chunks.count; chunk++) {
        yk_blob_release(sums->at[chunk].values);
        yk_bitset_free(&sums->at[chunk].slices);
        yk_tree_free(&sums->at[chunk].tree);
    }
    yk_bitset_free(&sums->used);
    yk_free(sums->at);
}

void yk_sums_clear(yk_sums *sums) {
    sums->steps = (yk_steps){0};
    yk_bitset_clear(&sums->used);
    for (yk_sum *sum = sums->at; sum < sums->at + sums->roster->chunks.count; sum++) {
        if (sum->slice_count > 0) yk_bitset_clear(&sum->slices);
        sum->slice_count = sum->tree.count = 0;
        sum->weight = 0;
    }
}

static bool is_sound(const yk_sums *sums, const Yk__Push *push, yk_bytes tensor) {
    const yk_chunks *chunks = &sums->roster->chunks;
    const yk_steps steps = {push->step, push->earlier_steps};
    if (push->chunk >= chunks->count || sums->at[push->chunk].values == NULL) return false;
    if (tensor.size != chunks->at[push->chunk].code_bytes) return false;
    if (sums->job->reproducible && push->slice_count != 1) return false;
    if (!isfinite(push->weight) || push->weight < 0 || !yk_timeline_has(sums->timeline, steps))
        return false;
    if (yk_timeline_stage(sums->timeline, steps.last) != sums->roster->stage) return false;
    if (sums->steps.last != 0 &&
        (steps.last != sums->steps.last || steps.earlier != sums->steps.earlier))
        return false;
    for (size_t i = 0; i < push->n_unused; i++)
        if (push->unused[i] >= chunks->at[push->chunk].segments.count ||
            (i > 0 && push->unused[i] <= push->unused[i - 1]))
            return false;
    return yk_range_is_within((yk_range){push->first_slice, push->slice_count},
                              yk_timeline_slices(sums->timeline, steps));
}

static void mark_used(yk_sums *sums, const Yk__Push *push) {
    const yk_range segments = sums->roster->chunks.at[push->chunk].segments;
    for (size_t i = 0, unused = 0; i < segments.count; i++) {
        if (unused < push->n_unused && push->unused[unused] == i) unused++;
        else yk_bitset_add(&sums->used, segments.first + i);
    }
}

static void add_as_it_comes(const yk_sums *sums, size_t chunk, const uint8_t *code) {
    const yk_sum *sum = &sums->at[chunk];
    YK_EACH_SEGMENT(segment, &sums->roster->chunks, sums->roster->chunks.at[chunk].segments) {
        float *values = yk_segment_in(segment, sum->values->bytes);
        const uint8_t *more = code + segment->code_offset;
        const size_t count = segment->size_bytes / sizeof(float);
        if (segment->codec != YK_CODEC_NONE)
            sums->codecs->decode(segment->codec, more, values, sum->slice_count > 0 ? values : NULL,
                                 count);
        else if (sum->slice_count > 0) sums->math->add(values, more, count);
        else memcpy(values, more, segment->size_bytes);
    }
}

static yk_status add_in_order(const yk_sums *sums, const Yk__Push *push, yk_bytes tensor,
                              yk_error *err) {
    const uint64_t slices = yk_timeline_slices(sums->timeline, sums->steps);
    yk_sum *sum = &sums->at[push->chunk];
    YK_TRY(
        yk_tree_add(&sum->tree, sums->math, push->first_slice, slices, tensor, push->weight, err));
    if (sum->slice_count + 1 < slices) return YK_OK;
    memcpy(sum->values->bytes, sum->tree.nodes->sum->bytes, tensor.size);
    sum->weight = sum->tree.nodes->weight;
    return YK_OK;
}

yk_status yk_sums_add(yk_sums *sums, const Yk__Push *push, yk_bytes tensor, yk_error *err) {
    if (!is_sound(sums, push, tensor)) return yk_fail_protocol(err, "a push does not fit its step");
    yk_sum *sum = &sums->at[push->chunk];
    const uint64_t end = push->first_slice + push->slice_count;
    for (uint64_t slice = push->first_slice; slice < end; slice++)
        if (yk_bitset_has(&sum->slices, slice)) return YK_OK;
    for (uint64_t slice = push->first_slice; slice < end; slice++)
        yk_bitset_add(&sum->slices, slice);

    sums->steps = (yk_steps){push->step, push->earlier_steps};
    mark_used(sums, push);
    if (sums->job->reproducible) {
        YK_TRY(add_in_order(sums, push, tensor, err));
    } else {
        add_as_it_comes(sums, push->chunk, tensor.data);
        sum->weight += push->weight;
    }
    sum->slice_count += push->slice_count;
    return YK_OK;
}

bool yk_sums_are_whole(const yk_sums *sums, size_t chunk) {
    const uint64_t count = sums->at[chunk].slice_count;
    return count > 0 && count == yk_timeline_slices(sums->timeline, sums->steps);
}

double yk_sums_squares(const yk_sums *sums, size_t chunk) {
    const yk_sum *sum = &sums->at[chunk];
    double total = 0;
    YK_EACH_SEGMENT(segment, &sums->roster->chunks, sums->roster->chunks.at[chunk].segments) {
        const yk_role role = sums->roster->catalog->tensors[segment->tensor].role;
        if (role == YK_COUNTER || (role == YK_TRAINED && sum->weight == 0)) continue;
        const double squares = sums->math->sum_squares(yk_segment_in(segment, sum->values->bytes),
                                                       segment->size_bytes / sizeof(float));
        if (!isfinite(squares)) return NAN;
        if (role == YK_TRAINED) total += squares / (sum->weight * sum->weight);
    }
    return total;
}
