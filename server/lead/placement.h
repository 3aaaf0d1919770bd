/* Which server holds which chunk. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Gives the servers near-equal bytes, and keeps them so along the model, so that all of them are
 * busy throughout a backward pass. Writes one owner for each chunk. */
void yk_place_chunks(const size_t *chunk_bytes, size_t chunk_count, size_t server_count,
                     uint32_t *owners);
