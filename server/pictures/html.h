/* Text and figures, as a page shows them. */
#pragma once

#include <stdio.h>

#include "base/text.h"

/* As fprintf, but every `%s` is escaped, for an element's text or a quoted attribute. So markup can
 * come only from the format, which is ours. It knows %s, %%, and %f with its precision. */
void yk_html(FILE *page, const char *format, ...) YK_PRINTF(2);

yk_phrase yk_brief_phrase(double value);       /* "0.3127", "8,791", "12.53M", "3.1e-5" */
yk_phrase yk_tick_phrase(double value);        /* For a round number: "0.25", "8k" */
yk_phrase yk_percent_phrase(double fraction);  /* "91.2%" */
yk_phrase yk_date_phrase(double unix_seconds); /* "2026-03-01 14:05:09 UTC", or "" for 0 */
