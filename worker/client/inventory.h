/* The weights that a worker holds: one version in use, and the next one arriving beside it, so that
 * new weights never replace any that a task is still reading. No I/O. */
#pragma once

#include "proto/roster.h"

typedef struct yk_inventory yk_inventory;

yk_status yk_inventory_create(const yk_chunks *chunks, yk_inventory **out, yk_error *err);
void yk_inventory_destroy(yk_inventory *inventory); /* Accepts NULL. */

/* Forgets every version, which a new attempt may build differently. */
void yk_inventory_clear(yk_inventory *inventory, bool keep_frozen);

/* Makes room for `version`, given that none before `oldest_needed` matters any more. True if it
 * should now be pulled; false if it already was, or must wait for the pull before it. */
bool yk_inventory_order(yk_inventory *inventory, uint64_t version, uint64_t oldest_needed);
bool yk_inventory_has(const yk_inventory *inventory, uint64_t version); /* All of it. */
bool yk_inventory_lacks_frozen(const yk_inventory *inventory);

/* Ignores a chunk that was not ordered, or has come before. */
void yk_inventory_store(yk_inventory *inventory, uint64_t version, size_t chunk, const void *bytes,
                        bool is_change);

/* Whatever is on the shelf, or zeros: enough to time a task on. */
const char *yk_inventory_any(const yk_inventory *inventory, size_t chunk);

/* NULL until it has come. */
const char *yk_inventory_find(const yk_inventory *inventory, uint64_t version, size_t chunk);
