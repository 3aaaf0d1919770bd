/* Builds and decodes the protobuf header that starts every message. Decoding uses a fixed arena,
 * and never allocates from the heap, whatever sizes the bytes claim. */
#pragma once

#include "base/bitset.h"
#include "base/commit_id.h"
#include "base/file.h"
#include "proto/yoke.pb-c.h"

enum { YK_PROTOCOL_VERSION = 8 };

/* The fields that every message has besides its body. */
typedef struct {
    uint64_t job;
    yk_commit_id commit_id;
} yk_message_header;

/* Builds a message that borrows `body`, the `base` of any message that Message's oneof lists. */
Yk__Message yk_header_wrap(yk_message_header header, const ProtobufCMessage *body);

static inline yk_commit_id yk_header_commit_id(const Yk__Message *message) {
    return (yk_commit_id){message->attempt, message->version};
}

/* These view a message's set of chunks as a yk_bitset, and point such a field at a yk_bitset. */
#define YK_GET_SET(message, field) ((yk_bitset){(message)->field, (message)->n_##field})
#define YK_PUT_SET(message, field, set)                                                            \
    ((message)->field = (set)->words, (message)->n_##field = (set)->word_count)

/* The memory for one decoded header. The next decode overwrites it. */
typedef struct {
    char *bytes;
    size_t size, used;
} yk_decode_arena;

/* On success, the message has a body, and has this build's protocol version unless it is a Stop.
 * A Hello is also of this build's release. The error for another build says which to upgrade. */
yk_status yk_header_decode(yk_bytes header, yk_decode_arena *arena, const Yk__Message **out,
                           yk_error *err);

/* These convert between an error and a Stop message. The Stop borrows the text of `why`. */
Yk__Stop yk_header_stop(yk_status status, const yk_error *why);
yk_status yk_header_read_stop(const Yk__Stop *stop, yk_error *why);
