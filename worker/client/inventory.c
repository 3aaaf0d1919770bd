#include "worker/client/inventory.h"

#include <string.h>

#include "base/bitset.h"
#include "kernels/host/codec.h"

enum { FROZEN = 2, SHELF_COUNT };

typedef struct {
    uint64_t version; /* 0: the shelf is free. */
    size_t missing;
    yk_bitset arrived;
    char **bytes; /* By chunk. */
} shelf;

struct yk_inventory {
    const yk_chunks *chunks;
    const yk_host_codecs *codecs;
    shelf shelves[SHELF_COUNT]; /* Two for versions, and one for the frozen chunks of them all. */
};

static bool belongs_on(const yk_inventory *inventory, const shelf *s, size_t chunk) {
    return inventory->chunks->at[chunk].frozen == (s == &inventory->shelves[FROZEN]);
}

static void empty(yk_inventory *inventory, shelf *s, uint64_t version) {
    s->version = version;
    s->missing = 0;
    yk_bitset_clear(&s->arrived);
    for (size_t chunk = 0; chunk < inventory->chunks->count; chunk++)
        s->missing += belongs_on(inventory, s, chunk);
}

static yk_status inventory_init(yk_inventory *inventory, yk_error *err) {
    const yk_chunks *chunks = inventory->chunks;
    for (shelf *s = inventory->shelves; s < inventory->shelves + SHELF_COUNT; s++) {
        YK_TRY(yk_bitset_init(&s->arrived, chunks->count, err));
        YK_TRY(YK_NEW(s->bytes, chunks->count, err));
        for (size_t chunk = 0; chunk < chunks->count; chunk++)
            if (belongs_on(inventory, s, chunk))
                YK_TRY(YK_NEW(s->bytes[chunk], chunks->at[chunk].size_bytes, err));
        empty(inventory, s, 0);
    }
    return YK_OK;
}

yk_status yk_inventory_create(const yk_chunks *chunks, yk_inventory **out, yk_error *err) {
    yk_inventory *inventory = NULL;
    YK_TRY(YK_NEW(inventory, 1, err));
    inventory->chunks = chunks;
    inventory->codecs = yk_host_codecs_for(yk_isa_best());
    YK_HAND_OVER(inventory_init(inventory, err), inventory, out, yk_inventory_destroy);
}

void yk_inventory_destroy(yk_inventory *inventory) {
    if (inventory == NULL) return;
    for (shelf *s = inventory->shelves; s < inventory->shelves + SHELF_COUNT; s++) {
        for (size_t chunk = 0; s->bytes != NULL && chunk < inventory->chunks->count; chunk++)
            yk_free(s->bytes[chunk]);
        yk_free(s->bytes);
        yk_bitset_free(&s->arrived);
    }
    yk_free(inventory);
}

void yk_inventory_clear(yk_inventory *inventory, bool keep_frozen) {
    for (int i = 0; i < (keep_frozen ? FROZEN : SHELF_COUNT); i++)
        empty(inventory, &inventory->shelves[i], 0);
}

bool yk_inventory_lacks_frozen(const yk_inventory *inventory) {
    return inventory->shelves[FROZEN].missing > 0;
}

bool yk_inventory_has(const yk_inventory *inventory, uint64_t version) {
    for (const shelf *s = inventory->shelves; s < inventory->shelves + FROZEN; s++)
        if (version != 0 && s->version == version)
            return s->missing == 0 && !yk_inventory_lacks_frozen(inventory);
    return false;
}

bool yk_inventory_order(yk_inventory *inventory, uint64_t version, uint64_t oldest_needed) {
    shelf *free_shelf = NULL;
    for (shelf *s = inventory->shelves; s < inventory->shelves + FROZEN; s++) {
        const bool is_needed = s->version >= oldest_needed;
        if (is_needed &&
            (s->version == version || s->missing > 0 || yk_inventory_lacks_frozen(inventory)))
            return false;
        if (!is_needed && (free_shelf == NULL || s->version < free_shelf->version)) free_shelf = s;
    }
    if (free_shelf != NULL) empty(inventory, free_shelf, version);
    return free_shelf != NULL;
}

/* The index of the shelf for this chunk of this version, or SHELF_COUNT. */
static int shelf_for(const yk_inventory *inventory, uint64_t version, size_t chunk) {
    if (inventory->chunks->at[chunk].frozen) return FROZEN;
    for (int i = 0; i < FROZEN; i++)
        if (version != 0 && inventory->shelves[i].version == version) return i;
    return SHELF_COUNT;
}

static void add_change(const yk_inventory *inventory, size_t chunk, const uint8_t *change, char *to,
                       const char *from) {
    YK_EACH_SEGMENT(segment, inventory->chunks, inventory->chunks->at[chunk].segments) {
        const uint8_t *code = change + segment->code_offset;
        if (segment->codec == YK_CODEC_NONE)
            memcpy(yk_segment_in(segment, to), code, segment->size_bytes);
        else
            inventory->codecs->decode(segment->codec, code, yk_segment_in(segment, to),
                                      yk_segment_in(segment, from),
                                      segment->size_bytes / sizeof(float));
    }
}

void yk_inventory_store(yk_inventory *inventory, uint64_t version, size_t chunk, const void *bytes,
                        bool is_change) {
    const int index = shelf_for(inventory, version, chunk);
    if (index == SHELF_COUNT || yk_bitset_has(&inventory->shelves[index].arrived, chunk)) return;
    shelf *s = &inventory->shelves[index];
    const char *last = yk_inventory_find(inventory, version - 1, chunk);
    if (!is_change) memcpy(s->bytes[chunk], bytes, inventory->chunks->at[chunk].size_bytes);
    else if (last != NULL) add_change(inventory, chunk, bytes, s->bytes[chunk], last);
    else return;
    yk_bitset_add(&s->arrived, chunk);
    s->missing--;
}

const char *yk_inventory_find(const yk_inventory *inventory, uint64_t version, size_t chunk) {
    const int index = shelf_for(inventory, version, chunk);
    if (index == SHELF_COUNT || !yk_bitset_has(&inventory->shelves[index].arrived, chunk))
        return NULL;
    return inventory->shelves[index].bytes[chunk];
}

const char *yk_inventory_any(const yk_inventory *inventory, size_t chunk) {
    return inventory->shelves[inventory->chunks->at[chunk].frozen ? FROZEN : 0].bytes[chunk];
}
