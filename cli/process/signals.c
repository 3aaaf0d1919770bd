#include "cli/process/signals.h"

#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>

static atomic_int caught, ctrl_c_count;

static void record_signal(int number) {
    int none = 0;
    ctrl_c_count += number == SIGINT;
    atomic_compare_exchange_strong(&caught, &none, number);
}

void yk_signals_catch(void) {
    const struct sigaction action = {.sa_handler = record_signal, .sa_flags = SA_RESTART};
    struct sigaction hangup;
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGUSR1, &action, NULL);
    sigaction(SIGUSR2, &action, NULL);
    sigaction(SIGHUP, NULL, &hangup);
    if (hangup.sa_handler != SIG_IGN) sigaction(SIGHUP, &action, NULL);
    signal(SIGPIPE, SIG_IGN); /* A closed stdout must not end the run. */
    signal(SIGXFSZ, SIG_IGN); /* Past `ulimit -f`, a write then fails as on a full disk. */
}

int yk_signal_caught(void) { return caught; }

static int is_caught(void *context) { return caught != 0; }

static int is_repeated(void *context) { return ctrl_c_count > 1; }

const yk_interrupt yk_on_signal = {is_caught, NULL};
const yk_interrupt yk_on_second_ctrl_c = {is_repeated, NULL};
