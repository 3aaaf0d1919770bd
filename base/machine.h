/* What this process may use of the machine, within any container's limits. */
#pragma once

#include <stddef.h>

int yk_core_count(void);

/* What this process holds now, mapped files aside, and what the host or its cgroup could add. */
size_t yk_memory_held_bytes(void);
size_t yk_memory_available_bytes(void);
