#include "cli/launch/doctor/port_check.h"

#include <arpa/inet.h>
#include <errno.h>
#include <linux/sockios.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/clock.h"

/* Lets TCP ramp up, and uses up a traffic shaper's burst. */
enum { WARMUP_MS = 150 };
enum { SENDS = 's', RECEIVES = 'r' };

static struct sockaddr_in parse(const char *address) {
    struct sockaddr_in out = {.sin_family = AF_INET};
    const size_t length = strcspn(address, ":");
    yk_short_string host = {""};
    YK_APPEND(host.text, "%.*s", (int)length, address);
    inet_pton(AF_INET, host.text, &out.sin_addr);
    if (address[length] == ':')
        out.sin_port = htons((uint16_t)yk_decimal_value(address + length + 1));
    return out;
}

static int open_socket(void) {
    return socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

/* A claim is an abstract Unix socket, whose name the host's accounts share as they do its ports,
 * and which ends with the process. Nothing listens on it. */
static bool claim(yk_reserved_ports *reserved, const char *host, unsigned port) {
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    yk_append(name.sun_path + 1, sizeof name.sun_path - 1, "yoke-port-%s:%u", host, port);
    const int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0) return false;
    reserved->claim_fds[reserved->claim_count++] = fd;
    return bind(fd, (struct sockaddr *)&name, sizeof name) == 0 || errno != EADDRINUSE;
}

static bool listen_at(yk_reserved_ports *reserved, const char *host, unsigned port) {
    struct sockaddr_in address = parse(host);
    address.sin_port = htons((uint16_t)port);
    const int fd = open_socket();
    if (fd < 0) return false;
    reserved->fds[reserved->count++] = fd;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    return bind(fd, (struct sockaddr *)&address, sizeof address) == 0 && listen(fd, SOMAXCONN) == 0;
}

yk_status yk_reserved_ports_take(yk_reserved_ports *reserved, const char *host, yk_ports range,
                                 size_t count, yk_error *err) {
    YK_ASSERT(count <= YK_COUNT(reserved->fds));
    for (unsigned port = range.first; reserved->count < count; port++) {
        if (port > range.last)
            return yk_fail(err, YK_SYSTEM, "give --ports another range, or a wider one",
                           "the host needs %s in a row, and has none from %u to %u",
                           yk_count_string(count, "free port").text, range.first, range.last);
        if (reserved->count == 0) reserved->first = (uint16_t)port;
        if (!claim(reserved, host, port) || !listen_at(reserved, host, port))
            yk_reserved_ports_clear(reserved);
    }
    return YK_OK;
}

void yk_reserved_ports_release(yk_reserved_ports *reserved, size_t kept_count) {
    while (reserved->count > kept_count) close(reserved->fds[--reserved->count]);
}

void yk_reserved_ports_clear(yk_reserved_ports *reserved) {
    yk_reserved_ports_release(reserved, 0);
    while (reserved->claim_count > 0) close(reserved->claim_fds[--reserved->claim_count]);
}

static bool await(int fd, short event, int64_t deadline_ms) {
    const int64_t left_ms = deadline_ms - yk_now_ms();
    return poll(&(struct pollfd){.fd = fd, .events = event}, 1, (int)YK_MAX(left_ms, 0)) > 0;
}

/* Sends or receives until the deadline or until the peer closes, and returns the byte count. */
static int64_t stream(int fd, bool sends, int64_t deadline_ms) {
    char filler[128 << 10] = "";
    int64_t total = 0;
    while (yk_now_ms() < deadline_ms && await(fd, sends ? POLLOUT : POLLIN, deadline_ms)) {
        const ssize_t size =
            sends ? send(fd, filler, sizeof filler, MSG_NOSIGNAL) : read(fd, filler, sizeof filler);
        if (size == 0 || (size < 0 && errno != EAGAIN)) break;
        total += YK_MAX(size, 0);
    }
    return total;
}

/* Discards queued data, which would disturb the next measurement. */
static void reset(int fd) {
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    close(fd);
}

void yk_reserved_ports_serve(const yk_reserved_ports *reserved) {
    if (reserved->count == 0) return;
    const int fd = accept4(reserved->fds[0], NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd < 0) return;
    const int64_t deadline_ms = yk_now_ms() + YK_CONNECT_TIMEOUT_MS;
    char direction = 0;
    if (await(fd, POLLIN, deadline_ms) && read(fd, &direction, 1) == 1)
        stream(fd, direction == RECEIVES, deadline_ms);
    reset(fd);
}

/* Returns 0 or an errno. `*fd` is to be closed unless it is negative. */
static int start_connect(const char *address, int *fd) {
    const struct sockaddr_in to = parse(address);
    *fd = open_socket();
    if (*fd >= 0 && connect(*fd, (const struct sockaddr *)&to, sizeof to) == 0) return 0;
    return errno == EINPROGRESS ? 0 : errno;
}

static int await_connect(int fd, int64_t deadline_ms) {
    int result = ETIMEDOUT;
    if (await(fd, POLLOUT, deadline_ms))
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &result, &(socklen_t){sizeof result});
    return result;
}

void yk_port_check_connect(const char *const *addresses, size_t count, int *results) {
    int fds[YK_MAX_SERVERS];
    const int64_t deadline_ms = yk_now_ms() + YK_CONNECT_TIMEOUT_MS;
    YK_ASSERT(count <= YK_COUNT(fds));
    for (size_t i = 0; i < count; i++) results[i] = start_connect(addresses[i], &fds[i]);
    for (size_t i = 0; i < count; i++) {
        if (results[i] == 0) results[i] = await_connect(fds[i], deadline_ms);
        if (fds[i] >= 0) close(fds[i]);
    }
}

/* A byte counts as sent only once the peer has acknowledged it. */
static int64_t unacknowledged(int fd) {
    int size = 0;
    ioctl(fd, SIOCOUTQ, &size);
    return size;
}

double yk_port_check_measure(const char *address, bool sends) {
    int fd = -1;
    double bits_per_s = 0;
    if (start_connect(address, &fd) == 0 &&
        await_connect(fd, yk_now_ms() + YK_CONNECT_TIMEOUT_MS) == 0 &&
        send(fd, &(char){sends ? SENDS : RECEIVES}, 1, MSG_NOSIGNAL) == 1) {
        stream(fd, sends, yk_now_ms() + WARMUP_MS);
        const double start_s = yk_now_seconds();
        int64_t bytes = unacknowledged(fd);
        bytes += stream(fd, sends, yk_now_ms() + YK_MEASURE_MS);
        bytes -= unacknowledged(fd);
        bits_per_s = 8 * (double)bytes / (yk_now_seconds() - start_s);
    }
    if (fd >= 0) reset(fd);
    return bits_per_s;
}

void yk_port_check_explain(int result, const char *from, const char *to, const char *address,
                           yk_ports range, yk_error *out) {
    yk_error_set(out, "", "%s cannot reach %s at %s: %s", from, to, address,
                 result == ETIMEDOUT ? "nothing answers" : strerror(result));
    if (result == ENETUNREACH)
        yk_error_set_remedy(out, "give %s an `address` on a network that %s is on", to, from);
    else
        yk_error_set_remedy(
            out,
            "let TCP ports %u-%u into %s through any firewall, or give --ports a range "
            "that is open; if that address is on another network, set its `address`",
            range.first, range.last, to);
}
