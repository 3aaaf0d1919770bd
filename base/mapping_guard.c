#include "base/mapping_guard.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

/* The handler is installed only while the process has a guard. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static int process_guards;
static struct sigaction unguarded_action;
static size_t page_bytes;

static _Thread_local volatile sig_atomic_t thread_guards, has_lost_page;

static bool map_zeros(char *address) {
    return mmap(address - (uintptr_t)address % page_bytes, page_bytes, PROT_READ,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED;
}

static void on_bus_error(int number, siginfo_t *info, void *context) {
    if (thread_guards > 0 && info->si_code == BUS_ADRERR && map_zeros(info->si_addr)) {
        has_lost_page = true;
        return;
    }
    sigaction(SIGBUS, &unguarded_action, NULL);
    raise(SIGBUS);
}

yk_mapping_guard yk_mapping_guard_begin(void) {
    pthread_mutex_lock(&mutex);
    if (process_guards++ == 0) {
        const struct sigaction action = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO};
        page_bytes = (size_t)sysconf(_SC_PAGESIZE);
        sigaction(SIGBUS, &action, &unguarded_action);
    }
    pthread_mutex_unlock(&mutex);
    yk_mapping_guard guard = {.has_lost_page = has_lost_page};
    has_lost_page = false;
    thread_guards++;
    sigset_t bus; /* A fault kills the process if its signal is blocked. */
    sigemptyset(&bus);
    sigaddset(&bus, SIGBUS);
    pthread_sigmask(SIG_UNBLOCK, &bus, &guard.blocked);
    return guard;
}

yk_status yk_mapping_guard_end(const yk_mapping_guard *guard, yk_status status, const char *subject,
                               yk_error *err) {
    YK_ASSERT(thread_guards > 0);
    pthread_sigmask(SIG_SETMASK, &guard->blocked, NULL);
    if (has_lost_page)
        status = yk_fail(err, YK_BAD_INPUT, "leave the data as it is while a job runs",
                         "%s became shorter or unreadable while it was being read", subject);
    has_lost_page = guard->has_lost_page;
    thread_guards--;
    pthread_mutex_lock(&mutex);
    if (--process_guards == 0) sigaction(SIGBUS, &unguarded_action, NULL);
    pthread_mutex_unlock(&mutex);
    return status;
}
