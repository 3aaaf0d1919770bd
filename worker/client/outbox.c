#include "worker/client/outbox.h"

#include <string.h>

#include "kernels/host/codec.h"

struct yk_outbox {
    const yk_roster *roster;

    const yk_host_codecs *codecs;
    float **carries;    /* By segment, for those that are coded. */
    yk_bitset carrying; /* The rest hold nothing, whatever their bytes. */

    yk_assignment assignment;
    double weight;
    yk_blob **blobs;  /* By chunk. */
    size_t *lacking;  /* By chunk: segments still to be put. */
    yk_bitset put;    /* Segments. */
    yk_bitset full;   /* Chunks that wait to be sent. */
    uint32_t *unused; /* Room for one push's list. */
};

static yk_status outbox_init(yk_outbox *outbox, yk_error *err) {
    const yk_chunks *chunks = &outbox->roster->chunks;
    YK_TRY(YK_NEW(outbox->blobs, chunks->count, err));
    YK_TRY(YK_NEW(outbox->lacking, chunks->count, err));
    YK_TRY(YK_NEW(outbox->unused, outbox->roster->catalog->tensor_count, err));
    YK_TRY(yk_bitset_init(&outbox->put, chunks->segment_count, err));
    YK_TRY(yk_bitset_init(&outbox->full, chunks->count, err));
    YK_TRY(yk_bitset_init(&outbox->carrying, chunks->segment_count, err));
    YK_TRY(YK_NEW(outbox->carries, chunks->segment_count, err));
    for (size_t i = 0; i < chunks->segment_count; i++)
        if (chunks->segments[i].codec != YK_CODEC_NONE)
            YK_TRY(YK_NEW(outbox->carries[i], chunks->segments[i].size_bytes / sizeof(float), err));
    return YK_OK;
}

yk_status yk_outbox_create(const yk_roster *roster, yk_outbox **out, yk_error *err) {
    yk_outbox *outbox = NULL;
    YK_TRY(YK_NEW(outbox, 1, err));
    outbox->roster = roster;
    outbox->codecs = yk_host_codecs_for(yk_isa_best());

    YK_HAND_OVER(outbox_init(outbox, err), outbox, out, yk_outbox_destroy);
}

void yk_outbox_destroy(yk_outbox *outbox) {
    if (outbox == NULL) return;
    for (size_t i = 0; outbox->blobs != NULL && i < outbox->roster->chunks.count; i++)
        yk_blob_release(outbox->blobs[i]);

    for (size_t i = 0; outbox->carries != NULL && i < outbox->roster->chunks.segment_count; i++)
        yk_free(outbox->carries[i]);
    yk_free(outbox->carries);
    yk_bitset_free(&outbox->carrying);
    yk_bitset_free(&outbox->put);
    yk_bitset_free(&outbox->full);

    yk_free(outbox->blobs);
    yk_free(outbox->lacking);
    yk_free(outbox->unused);
    yk_free(outbox);
}

static bool is_seeding(const yk_outbox *outbox) { return outbox->assignment.kind == YK_TASK_SEED; }

yk_status yk_outbox_begin(yk_outbox *outbox, const yk_assignment *assignment, double weight,
                          yk_error *err) {
    outbox->assignment = *assignment;
    outbox->weight = weight;
    yk_bitset_clear(&outbox->put);
    for (size_t i = 0; i < outbox->roster->chunks.count; i++) {
        const yk_chunk *chunk = &outbox->roster->chunks.at[i];
        const bool travels = !chunk->frozen || is_seeding(outbox);
        outbox->lacking[i] = travels ? chunk->segments.count : 0;
        if (travels) {
            YK_TRY(yk_blob_renew(&outbox->blobs[i],
                                 is_seeding(outbox) ? chunk->size_bytes : chunk->code_bytes, err));
        } else {
            yk_blob_release(outbox->blobs[i]);
            outbox->blobs[i] = NULL;
        }
    }
    return YK_OK;
}

void yk_outbox_withdraw(yk_outbox *outbox) {
    yk_bitset_clear(&outbox->full);
    yk_bitset_clear(&outbox->carrying);
}

size_t yk_outbox_next(const yk_outbox *outbox, size_t first) {
    return yk_bitset_next(&outbox->full, first);
}

static void encode(yk_outbox *outbox, const yk_segment *segment, uint8_t *code,
                   const float *values) {
    const size_t index = yk_segment_index(&outbox->roster->chunks, segment);
    if (!yk_bitset_has(&outbox->carrying, index))
        memset(outbox->carries[index], 0, segment->size_bytes);
    yk_bitset_add(&outbox->carrying, index);
    outbox->codecs->encode(segment->codec, code, outbox->carries[index], values,
                           segment->size_bytes / sizeof(float));
}

/* With zeros if `values` is NULL, since a server sums the whole of a chunk. */
static void fill(yk_outbox *outbox, const yk_segment *segment, const void *values) {
    uint8_t *bytes = outbox->blobs[segment->chunk]->bytes;
    if (is_seeding(outbox)) memcpy(yk_segment_in(segment, bytes), values, segment->size_bytes);
    else if (values == NULL)
        memset(bytes + segment->code_offset, 0, yk_segment_code_bytes(segment));
    else if (segment->codec == YK_CODEC_NONE)
        memcpy(bytes + segment->code_offset, values, segment->size_bytes);
    else encode(outbox, segment, bytes + segment->code_offset, values);
    if (--outbox->lacking[segment->chunk] == 0) yk_bitset_add(&outbox->full, segment->chunk);
}

static bool is_read(const yk_roster *roster, yk_task_kind kind, size_t tensor) {
    return roster->catalog->tensors[tensor].role != YK_COUNTER || kind == YK_TASK_SEED;
}

void yk_outbox_put_segment(yk_outbox *outbox, const yk_segment *segment, const void *values) {
    yk_bitset_add(&outbox->put, yk_segment_index(&outbox->roster->chunks, segment));
    fill(outbox, segment,
         is_read(outbox->roster, outbox->assignment.kind, segment->tensor) ? values : NULL);
}

yk_status yk_check_push(const yk_roster *roster, yk_task_kind kind, size_t tensor,
                        const void *values, const yk_bitset *pushed, yk_error *err) {
    static const char remedy[] = "see yk_client_push in yoke.h";
    const yk_tensor *about = &roster->catalog->tensors[tensor];
    const yk_range segments = roster->chunks.segments_of[tensor];
    if (about->role == YK_ALIAS || (about->role == YK_FROZEN && kind != YK_TASK_SEED))
        return yk_fail(err, YK_BAD_INPUT, remedy, "%s is frozen or an alias", about->name);
    if (segments.count > 0 && (yk_bitset_has(pushed, segments.first) ||
                               (values == NULL && is_read(roster, kind, tensor))))
        return yk_fail(err, YK_BAD_INPUT, remedy, "%s was pushed twice, or as NULL", about->name);
    return YK_OK;
}

yk_status yk_outbox_put(yk_outbox *outbox, size_t tensor, const void *values, bool *filled,
                        yk_error *err) {
    const yk_chunks *chunks = &outbox->roster->chunks;
    YK_TRY(
        yk_check_push(outbox->roster, outbox->assignment.kind, tensor, values, &outbox->put, err));
    YK_EACH_SEGMENT(segment, chunks, chunks->segments_of[tensor]) {
        yk_outbox_put_segment(
            outbox, segment, values != NULL ? (const char *)values + segment->tensor_offset : NULL);
        *filled |= outbox->lacking[segment->chunk] == 0;
    }
    return YK_OK;
}

yk_status yk_outbox_seal(yk_outbox *outbox, yk_error *err) {
    const yk_chunks *chunks = &outbox->roster->chunks;
    YK_EACH_SEGMENT(segment, chunks, ((yk_range){0, chunks->segment_count})) {
        if (outbox->lacking[segment->chunk] == 0 ||
            yk_bitset_has(&outbox->put, yk_segment_index(chunks, segment)))
            continue;
        if (is_seeding(outbox))
            return yk_fail(err, YK_BAD_INPUT, "push every tensor in YK_TASK_SEED",
                           "%s has no initial values",
                           outbox->roster->catalog->tensors[segment->tensor].name);
        fill(outbox, segment, NULL);
    }
    return YK_OK;
}

yk_blob *yk_outbox_take(yk_outbox *outbox, size_t chunk, Yk__Push *push) {
    yk_bitset_remove(&outbox->full, chunk);
    yk__push__init(push);
    push->chunk = (uint32_t)chunk;
    push->version = outbox->assignment.version;
    push->step = outbox->assignment.steps.last;
    push->earlier_steps = outbox->assignment.steps.earlier;
    push->first_slice = outbox->assignment.share.first;
    push->slice_count = outbox->assignment.share.count;
    push->weight = outbox->weight;
    push->unused = outbox->unused;
    const yk_range segments = outbox->roster->chunks.at[chunk].segments;
    for (uint32_t i = 0; i < segments.count; i++)
        if (!yk_bitset_has(&outbox->put, segments.first + i)) push->unused[push->n_unused++] = i;
    return outbox->blobs[chunk];
}
