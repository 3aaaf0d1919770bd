#include "proto/handshakes.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdatomic.h>
#include <unistd.h>
#include <zmq.h>

#include "base/text.h"

enum {
    BEGUN = ZMQ_EVENT_ACCEPTED | ZMQ_EVENT_CONNECTED,
    REFUSED = ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL | ZMQ_EVENT_HANDSHAKE_FAILED_AUTH,
};

yk_status yk_handshakes_watch(yk_handshakes *handshakes, void *context, void *socket,
                              const yk_address *peer, yk_error *err) {
    static atomic_uint made;
    yk_phrase name = {""};
    YK_APPEND(name.text, "inproc://handshakes-%u", made++);
    *handshakes = (yk_handshakes){zmq_socket(context, ZMQ_PAIR), peer == NULL, .probe_fd = -1};
    if (peer != NULL) handshakes->peer = *peer;
    /* With a limit, a full queue would stop ZeroMQ's own thread, and every connection with it. */
    if (handshakes->events == NULL ||
        zmq_setsockopt(handshakes->events, ZMQ_RCVHWM, &(int){0}, sizeof(int)) != 0 ||
        zmq_socket_monitor(socket, name.text, BEGUN | REFUSED | ZMQ_EVENT_HANDSHAKE_SUCCEEDED) !=
            0 ||
        zmq_connect(handshakes->events, name.text) != 0)
        return yk_fail_errno(err, YK_SYSTEM, "raise `ulimit -n`", "cannot open a socket");
    return YK_OK;
}

static void close_probe(yk_handshakes *handshakes) {
    if (handshakes->probe_fd >= 0) close(handshakes->probe_fd);
    handshakes->probe_fd = -1;
}

void yk_handshakes_close(yk_handshakes *handshakes, void *socket) {
    if (handshakes->events == NULL) return;
    close_probe(handshakes);
    zmq_socket_monitor(socket, NULL, 0);
    zmq_close(handshakes->events);
}

static void open_probe(yk_handshakes *handshakes) {
    struct sockaddr_in to = {.sin_family = AF_INET, .sin_port = htons(handshakes->peer.port)};
    inet_pton(AF_INET, handshakes->peer.host, &to.sin_addr);
    handshakes->probe_fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (connect(handshakes->probe_fd, (struct sockaddr *)&to, sizeof to) != 0 &&
        errno != EINPROGRESS)
        close_probe(handshakes);
}

/* A server that wants another key, or one that we lack, may only hang up. But so does a tunnel with
 * nothing behind it yet. So it is a refusal only if it goes on after ZeroMQ has been heard there.
 */
static bool is_hung_up_on(yk_handshakes *handshakes) {
    enum { MOST_TRIES = 5, FIRST_OF_GREETING = 0xff };
    uint8_t first = 0;
    if (handshakes->unproven < MOST_TRIES) return false;
    if (handshakes->has_greeted) return true;
    if (handshakes->probe_fd < 0) open_probe(handshakes);
    if (recv(handshakes->probe_fd, &first, 1, 0) < 0 && errno == EAGAIN) return false;
    close_probe(handshakes);
    handshakes->has_greeted = first == FIRST_OF_GREETING;
    handshakes->unproven = 0;
    return false;
}

static void start_afresh(yk_handshakes *handshakes) {
    close_probe(handshakes);
    handshakes->unproven = 0;
    handshakes->has_greeted = false;
}

/* Stray bytes only close the connection, so a listener also counts those that stay unproven. */
bool yk_handshakes_have_failed(yk_handshakes *handshakes, int64_t now_ms) {
    enum { UNPROVEN_MS = 3000 };
    bool has_failed = false;
    if (handshakes->unproven == 0) handshakes->proven_ms = now_ms;
    for (uint16_t event; zmq_recv(handshakes->events, &event, sizeof event, ZMQ_DONTWAIT) >= 0;) {
        zmq_recv(handshakes->events, NULL, 0, ZMQ_DONTWAIT); /* The address, which is our own. */
        has_failed |= (event & REFUSED) != 0;
        if (event & BEGUN) handshakes->unproven++;
        else if (handshakes->listens && handshakes->unproven > 0) handshakes->unproven--;
        else start_afresh(handshakes);
    }
    has_failed |= handshakes->listens ? now_ms - handshakes->proven_ms > UNPROVEN_MS
                                      : is_hung_up_on(handshakes);
    if (has_failed) start_afresh(handshakes);
    return has_failed;
}
