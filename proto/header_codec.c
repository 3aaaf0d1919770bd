#include "proto/header_codec.h"

#include <stdalign.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/release.h"
#include "base/text.h"

Yk__Message yk_header_wrap(yk_message_header header, const ProtobufCMessage *body) {
    Yk__Message message = YK__MESSAGE__INIT;
    message.protocol = YK_PROTOCOL_VERSION;
    message.job = header.job;
    message.attempt = header.commit_id.attempt;
    message.version = header.commit_id.version;
    /* The bodies form a union of pointers, so any member will do. */
    message.heartbeat = (Yk__Heartbeat *)body;
    for (unsigned i = 0; i < yk__message__descriptor.n_fields; i++)
        if (yk__message__descriptor.fields[i].descriptor == body->descriptor)
            message.body_case = (Yk__Message__BodyCase)yk__message__descriptor.fields[i].id;
    YK_ASSERT(message.body_case != YK__MESSAGE__BODY__NOT_SET);
    if (message.body_case == YK__MESSAGE__BODY_HELLO) message.release = (char *)yk_release;
    return message;
}

static void *arena_allocate(void *context, size_t size) {
    yk_decode_arena *arena = context;
    const size_t start = yk_round_up(arena->used, alignof(max_align_t));
    if (start > arena->size || size > arena->size - start) return NULL;
    arena->used = start + size;
    return arena->bytes + start;
}

static void arena_free_nothing(void *context, void *memory) {}

/* Returns `text` if it is short and safe to print, and otherwise `fallback`. */
static const char *printable_or(const char *text, const char *fallback) {
    return text[0] != '\0' && strlen(text) <= 64 && yk_is_plain_text(text) ? text : fallback;
}

/* Only a listening process meets another build, since it refuses that build's first message. It
 * logs this error and sends it back, so the words must suit the readers at both ends. */
static yk_status refuse_other_build(const Yk__Message *message, yk_error *err) {
    const bool is_hello = message->body_case == YK__MESSAGE__BODY_HELLO && message->hello != NULL;
    const char *name = printable_or(is_hello ? message->hello->name : "", "the connecting process");
    const char *release = printable_or(message->release, NULL);
    const bool is_older = message->protocol != YK_PROTOCOL_VERSION
                              ? message->protocol < YK_PROTOCOL_VERSION
                              : strverscmp(message->release, yk_release) < 0;
    yk_short_string theirs = {""};
    if (release != NULL) YK_APPEND(theirs.text, "version %.20s, ", release);
    yk_error_set(err, "", "%s has %s Yoke (%sprotocol %u) than the job (version %s, protocol %d)",
                 name, is_older ? "an older" : "a newer", theirs.text, message->protocol,
                 yk_release, YK_PROTOCOL_VERSION);
    if (is_older)
        yk_error_set_remedy(err, "upgrade Yoke to the job's build on the host of %s", name);
    else
        yk_error_set_remedy(err,
                            "upgrade Yoke on the job's hosts and restart it with --resume, or "
                            "install the job's build on the host of %s",
                            name);
    return YK_PROTOCOL;
}

yk_status yk_header_decode(yk_bytes header, yk_decode_arena *arena, const Yk__Message **out,
                           yk_error *err) {
    ProtobufCAllocator allocator = {arena_allocate, arena_free_nothing, arena};
    arena->used = 0;
    const Yk__Message *message = yk__message__unpack(&allocator, header.size, header.data);
    if (message == NULL || message->protocol == 0)
        return yk_fail(err, YK_PROTOCOL, "check the address", "this is not a message of Yoke's");
    if (message->protocol != YK_PROTOCOL_VERSION && message->body_case != YK__MESSAGE__BODY_STOP)
        return refuse_other_build(message, err);
    if (message->body_case == YK__MESSAGE__BODY_HELLO && strcmp(message->release, yk_release) != 0)
        return refuse_other_build(message, err);
    if (message->body_case == YK__MESSAGE__BODY__NOT_SET || message->heartbeat == NULL)
        return yk_fail_protocol(err, "a message has no body that this build knows");
    *out = message;
    return YK_OK;
}

Yk__Stop yk_header_stop(yk_status status, const yk_error *why) {
    Yk__Stop stop = YK__STOP__INIT;
    stop.status = status;
    stop.cause = (char *)why->cause;
    stop.remedy = (char *)why->remedy;
    return stop;
}

yk_status yk_header_read_stop(const Yk__Stop *stop, yk_error *why) {
    yk_error_set(why, stop->remedy, "%s", stop->cause);
    const bool is_known = stop->status != YK_OK && stop->status <= YK_FINISHED;
    return is_known ? (yk_status)stop->status : YK_JOB_FAILED;
}
