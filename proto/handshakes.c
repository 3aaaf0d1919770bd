#include "proto/handshakes.h"

#include <stdatomic.h>
#include <zmq.h>

#include "base/text.h"

enum {
    BEGUN = ZMQ_EVENT_ACCEPTED | ZMQ_EVENT_CONNECTED,
    REFUSED = ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL | ZMQ_EVENT_HANDSHAKE_FAILED_AUTH,
};

yk_status yk_handshakes_watch(yk_handshakes *handshakes, void *context, void *socket, bool listens,
                              bool has_key, yk_error *err) {
    static atomic_uint made;
    yk_phrase name = {""};
    YK_APPEND(name.text, "inproc://handshakes-%u", made++);
    *handshakes = (yk_handshakes){zmq_socket(context, ZMQ_PAIR), listens, .has_key = has_key};
    /* With a limit, a full queue would stop ZeroMQ's own thread, and every connection with it. */
    if (handshakes->events == NULL ||
        zmq_setsockopt(handshakes->events, ZMQ_RCVHWM, &(int){0}, sizeof(int)) != 0 ||
        zmq_socket_monitor(socket, name.text, BEGUN | REFUSED | ZMQ_EVENT_HANDSHAKE_SUCCEEDED) !=
            0 ||
        zmq_connect(handshakes->events, name.text) != 0)
        return yk_fail_errno(err, YK_SYSTEM, "raise `ulimit -n`", "cannot open a socket");
    return YK_OK;
}

void yk_handshakes_close(yk_handshakes *handshakes, void *socket) {
    if (handshakes->events == NULL) return;
    zmq_socket_monitor(socket, NULL, 0);
    zmq_close(handshakes->events);
}

/* Stray bytes, or a server that cannot read our key, only close the connection. So a listener also
 * counts those that stay unproven, and a client those that it has to begin again and again. */
bool yk_handshakes_have_failed(yk_handshakes *handshakes, int64_t now_ms) {
    enum { UNPROVEN_MS = 3000, MOST_TRIES = 20 };
    bool has_failed = false;
    if (handshakes->unproven == 0) handshakes->proven_ms = now_ms;
    for (uint16_t event; zmq_recv(handshakes->events, &event, sizeof event, ZMQ_DONTWAIT) >= 0;) {
        zmq_recv(handshakes->events, NULL, 0, ZMQ_DONTWAIT); /* The address, which is our own. */
        has_failed |= (event & REFUSED) != 0;
        if (event & BEGUN) handshakes->unproven++;
        else if (handshakes->listens && handshakes->unproven > 0) handshakes->unproven--;
        else handshakes->unproven = 0;
    }
    has_failed |= handshakes->listens ? now_ms - handshakes->proven_ms > UNPROVEN_MS
                                      : handshakes->has_key && handshakes->unproven > MOST_TRIES;
    if (has_failed) handshakes->unproven = 0;
    return has_failed;
}
