/* What every page has: the style sheet, and a file that is replaced whole. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

#include "base/error.h"

/* All that comes before <body>. A page that `is_live` loads itself again now and then. */
void yk_page_draw_head(FILE *page, const char *title, const char *subtitle, bool is_live);

yk_status yk_page_write(const char *path, void (*draw)(FILE *page, const void *context),
                        const void *context, yk_error *err);
