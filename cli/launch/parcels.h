/* Files over a channel, a piece at a time, so that other messages and heartbeats pass between.
 *
 *     file NAME OFFSET SECONDS NANOSECONDS IS_PROGRAM      then `piece BYTES`..., then `filed`
 */
#pragma once

#include "cli/launch/channel.h"
#include "cli/launch/listing.h"

/* Starts zeroed. Add to `files`, and pump until it is no longer busy. */
typedef struct {
    yk_listing files;
    bool is_raw; /* For a shell: each is a line of its size and name, and then its bytes. */
    size_t next;
    int fd; /* 0 between files. */
    int64_t at_bytes;
} yk_sender;

bool yk_sender_is_busy(const yk_sender *sender);
void yk_sender_clear(yk_sender *sender);

/* Queues as much as keeps the channel fed. Fails for a file that has gone or shrunk. */
yk_status yk_sender_pump(yk_sender *sender, yk_channel *channel, yk_error *err);

/* Starts zeroed. */
typedef struct {
    int fd; /* 0 between files. */
    yk_path path, draft;
    struct timespec changed;
} yk_receiver;

bool yk_is_parcel(const yk_message *message);
bool yk_is_inner_path(
    const char *name); /* Whether it stays inside a folder that it is put after. */

/* A whole file appears under `new_folder` once it has all come. The rest of one that has grown goes
 * straight to its end, under `grown_folder`. */
yk_status yk_receiver_take(yk_receiver *receiver, const yk_message *message, const char *new_folder,
                           const char *grown_folder, yk_error *err);
void yk_receiver_clear(yk_receiver *receiver); /* Drops a file that is half there. */
