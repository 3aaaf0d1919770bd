/* The report's two sections on the cluster. Each is left out if there is nothing to say. */
#pragma once

#include <stdio.h>

#include "server/pictures/bulletin.h"
#include "server/pictures/history.h"

void yk_members_draw_changes(FILE *page, const yk_bulletin *bulletin); /* Who came and went. */
void yk_members_draw_workers(FILE *page, const yk_history *history);   /* Shares and time splits. */
