#include "proto/chunks.h"

#include "base/dtype.h"
#include "base/memory.h"

enum { SEGMENT_ALIGNMENT = 64, MOST_FULL_CHUNKS = 32768 };

static yk_chunk *open_chunk(yk_chunks *chunks, bool frozen) {
    yk_chunk *chunk = &chunks->at[chunks->count++];
    *chunk = (yk_chunk){.segments.first = chunks->segment_count, .frozen = frozen};
    return chunk;
}

/* Into the last chunk. */
static void add_segment(yk_chunks *chunks, size_t tensor, size_t offset, size_t size) {
    yk_chunk *chunk = &chunks->at[chunks->count - 1];
    if (offset == 0) chunks->segments_of[tensor].first = chunks->segment_count;
    chunks->segments[chunks->segment_count++] =
        (yk_segment){tensor, chunks->count - 1, offset, chunk->size_bytes, .size_bytes = size};
    chunks->segments_of[tensor].count++;
    chunk->segments.count++;
    chunk->size_bytes += yk_round_up(size, SEGMENT_ALIGNMENT);
}

static void lay_out(yk_chunks *chunks, const yk_catalog *catalog, size_t limit, bool frozen) {
    const yk_chunk *packing = NULL;
    for (size_t i = 0; i < catalog->tensor_count; i++) {
        const yk_tensor *tensor = &catalog->tensors[i];
        const size_t size = yk_tensor_bytes(tensor);
        if (size == 0 || tensor->role == YK_ALIAS || (tensor->role == YK_FROZEN) != frozen)
            continue;
        if (size <= limit) {
            if (packing == NULL || packing->size_bytes + size > limit)
                packing = open_chunk(chunks, frozen);
            add_segment(chunks, i, 0, size);
            continue;
        }
        const size_t piece =
            yk_round_up(yk_divide_up(size, yk_divide_up(size, limit)), SEGMENT_ALIGNMENT);
        for (size_t offset = 0; offset < size; offset += piece) {
            open_chunk(chunks, frozen);
            add_segment(chunks, i, offset, YK_MIN(piece, size - offset));
        }
        packing = NULL;
    }
}

yk_status yk_chunks_make(const yk_catalog *catalog, size_t chunk_bytes, yk_chunks *out,
                         yk_error *err) {
    size_t total = 0;
    for (size_t i = 0; i < catalog->tensor_count; i++)
        total += yk_tensor_bytes(&catalog->tensors[i]);
    const size_t limit =
        yk_round_up(YK_MAX(chunk_bytes, total / MOST_FULL_CHUNKS + 1), SEGMENT_ALIGNMENT);
    const size_t most_segments = total / limit + catalog->tensor_count;
    *out = (yk_chunks){0};
    YK_TRY(YK_NEW(out->segments, most_segments, err));
    YK_TRY(YK_NEW(out->at, most_segments, err));
    YK_TRY(YK_NEW(out->segments_of, catalog->tensor_count, err));
    lay_out(out, catalog, limit, false);
    lay_out(out, catalog, limit, true);
    for (size_t i = 0; i < catalog->tensor_count; i++)
        if (catalog->tensors[i].role == YK_ALIAS)
            out->segments_of[i] = out->segments_of[catalog->tensors[i].alias_of];
    yk_chunks_code(out, catalog, YK_CODEC_NONE);
    return YK_OK;
}

void yk_chunks_code(yk_chunks *chunks, const yk_catalog *catalog, yk_codec codec) {
    for (yk_segment *segment = chunks->segments; segment < chunks->segments + chunks->segment_count;
         segment++) {
        yk_chunk *chunk = &chunks->at[segment->chunk];
        segment->codec =
            catalog->tensors[segment->tensor].role == YK_TRAINED ? codec : YK_CODEC_NONE;
        segment->code_offset = segment->chunk_offset > 0 ? chunk->code_bytes : 0;
        chunk->code_bytes =
            segment->code_offset + yk_round_up(yk_segment_code_bytes(segment), SEGMENT_ALIGNMENT);
    }
}

void yk_chunks_free(yk_chunks *chunks) {
    yk_free(chunks->segments);
    yk_free(chunks->at);
    yk_free(chunks->segments_of);
}

yk_status yk_chunks_sizes(const yk_chunks *chunks, size_t **out, yk_error *err) {
    YK_TRY(YK_NEW(*out, chunks->count, err));
    for (size_t i = 0; i < chunks->count; i++) (*out)[i] = chunks->at[i].size_bytes;
    return YK_OK;
}
